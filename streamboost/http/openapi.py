"""The server's description of itself, with the fields and classes that its model has now."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import TypeAlias

from streamboost.encoding.values import NUMBER
from streamboost.http.answers import answer_columns
from streamboost.http.queue import Service
from streamboost.http.settings import ServeOptions

Json: TypeAlias = Mapping[str, "Json"] | Sequence["Json"] | str | float | None
JsonObject: TypeAlias = dict[str, Json]

SCALAR, NUMERIC = ["string", "number", "boolean"], ["number", "null"]
REFUSALS = {
    "400": "The body is not JSON.",
    "401": "The token is missing or wrong.",
    "403": "The request comes from a web page, or names another host.",
    "408": "The body came too slowly.",
    "413": "The request is too large.",
    "415": "The content type is not application/json.",
    "422": "Some records were refused. All the others were taken.",
    "503": "Overloaded or not ready. The request may be sent again.",
}


def _ref(name: str) -> dict[str, str]:
    return {"$ref": f"#/components/schemas/{name}"}


def _array(items: Json) -> JsonObject:
    return {"type": "array", "items": items}


def _one_or_many(name: str) -> JsonObject:
    return {"oneOf": [_ref(name), _array(_ref(name))]}


def _object(properties: Mapping[str, Json], *required: str | None) -> JsonObject:
    return {"type": "object", "properties": properties, "required": list(filter(None, required))}


def _body(about: str, schema: Json, media_type: str = "application/json") -> JsonObject:
    return {"description": about, "content": {media_type: {"schema": schema}}}


def _post(name: str, about: str, given: str, answer: JsonObject) -> JsonObject:
    responses = {"200": answer} | {status: _body(why, _ref("Error")) for status, why in REFUSALS.items()}
    request = _body("One object, or an array of them.", _one_or_many(given)) | {"required": True}
    return {"post": {"operationId": name, "summary": about, "requestBody": request, "responses": responses}}


def _get(name: str, about: str, responses: dict[str, str], **more: Json) -> JsonObject:
    bodies = {status: _body(why, {"type": "string"}, "text/plain") for status, why in responses.items()}
    return {"get": {"operationId": name, "summary": about, "responses": bodies, **more}}


def _schemas(service: Service) -> JsonObject:
    settings, model = service.settings, service.model
    fields: JsonObject = {
        name: {"type": NUMERIC if [part.type for part in parts] == [NUMBER] else [*SCALAR, "null"]}
        for name, parts in (model.encoder.schema.fields.items() if model else ())
        if "." not in name
    }
    needed = settings.id if service.takes_labels and "." not in str(settings.id) else None
    ids: JsonObject = {needed: {"type": SCALAR}} if needed else {}
    columns = answer_columns(service.scorer, model) if model else dict.fromkeys(settings.copied)
    bounds = model.options.bounds if model else ()
    answer: JsonObject = {
        name: {"type": NUMERIC} if name.startswith("proba_") or name in bounds else {} for name in columns
    }
    answer["prediction"] = {"type": [*SCALAR, "null"], "description": "A number or a class. Null before any label."}
    refusal = _object({"index": {"type": "integer"}, "error": {"type": "string"}}, "index", "error")
    partial = {"refused": _array(refusal), "answers": _array({"oneOf": [_ref("Answer"), {"type": "null"}]})}
    schemas: JsonObject = {
        "Record": _object(fields | ids, needed),
        "Answer": _object(answer | {"model_version": {"type": ["string", "null"]}}, "prediction", "model_version"),
        "Error": _object({"error": {"type": "string"}, "accepted": {"type": "integer"}, **partial}, "error"),
    }
    if isinstance(settings, ServeOptions) and settings.target is not None:  # a learner
        target: JsonObject = {} if "." in settings.target else {settings.target: {"type": SCALAR}}
        schemas["Label"] = _object(ids | target, needed, *target)
    return schemas


def describe(service: Service, has_token: bool) -> JsonObject:
    answers = _body("An answer for each record, in kind.", _one_or_many("Answer"))
    paths = {"/predict": _post("predict", "Predict records. A learner keeps each by its id.", "Record", answers)}
    if service.takes_labels:
        counted = _body("All were taken.", _object({"accepted": {"type": "integer"}}, "accepted"))
        paths["/labels"] = _post("labels", "Give outcomes by id. The first label of an id wins.", "Label", counted)
    paths["/health"] = _get("health", "Whether it can predict.", {"200": "It can.", "503": "Why not."}, security=[])
    paths["/metrics"] = _get("metrics", "Metrics for Prometheus.", {"200": "In the text format."})
    return {
        "openapi": "3.1.0",
        "info": {"title": "streamboost", "version": version("streamboost")},
        "paths": paths,
        "components": {
            "schemas": _schemas(service),
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{"token": []}] if has_token else [],
    }
