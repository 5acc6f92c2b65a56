"""The routes: bodies in, and answers or plain errors out."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from streamboost.aliases import Record, Value
from streamboost.encoding.values import quoted
from streamboost.http.answers import Answer
from streamboost.http.openapi import describe
from streamboost.http.queue import MAX_WAITING_RECORDS, RequestQueue, Unavailable
from streamboost.runtime.monitoring import Monitor, registry_of
from streamboost.runtime.transform import Transform
from streamboost.sinks.arrow import to_json
from streamboost.sources.envelopes import may_be_wrapped, row_of

MAX_BODY_BYTES, SMALL_BODY_BYTES = 2**23, 2**16
UPLOAD_SECONDS = 30  # for a large body, which counts against everyone's limit while it comes
SPARE_DEPTH = 100
JSON = (b"content-type", b"application/json")

_decode = msgspec.json.Decoder().decode


def parse(body: bytes) -> object:
    try:
        try:
            value = _decode(body)
        except msgspec.DecodeError:  # Python's json writes bare NaN and Infinity, which only it reads back
            value = _decode(to_json(json.loads(body, parse_constant=lambda name: None if name == "NaN" else name)))
        n_records = list(map(type, value)).count(dict) if type(value) is list else 1
        if len(body) > 10 * SPARE_DEPTH and body.count(b"[") + body.count(b"{") > n_records + SPARE_DEPTH:
            wrapped = value  # what only just fits here would not fit in the journal, which is written further down
            for _ in range(SPARE_DEPTH):
                wrapped = [wrapped]
            to_json(wrapped)
    except RecursionError:
        raise HTTPException(400, "the JSON is nested too deeply") from None
    except ValueError as error:
        raise HTTPException(400, f"not valid JSON: {error}") from None
    return value


class Uploads:
    """The large bodies that are on their way."""

    def __init__(self, queue: RequestQueue) -> None:
        self.queue, self.n_bytes = queue, 0

    async def read(self, scope: Scope, receive: Receive) -> bytes:
        if (size := int(scope["header_of"].get(b"content-length", -1))) > MAX_BODY_BYTES:
            raise _too_large()
        if 0 <= size <= SMALL_BODY_BYTES:
            if (message := await receive())["type"] == "http.disconnect":
                raise ClientDisconnect
            return message["body"] + await Request(scope, receive).body() if message["more_body"] else message["body"]
        self.queue.admit(self.n_bytes)
        body = bytearray()
        try:
            async with asyncio.timeout(UPLOAD_SECONDS):
                async for chunk in Request(scope, receive).stream():
                    body += chunk
                    self.n_bytes += len(chunk)
                    if len(body) > MAX_BODY_BYTES:
                        raise _too_large()
                    self.queue.admit(self.n_bytes - len(body))
        except TimeoutError:
            raise HTTPException(408, f"the body did not arrive within {UPLOAD_SECONDS} seconds") from None
        finally:
            self.n_bytes -= len(body)
        return bytes(body)


def _explain(_: Request | None, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return Response(to_json({"error": error.detail}), error.status_code, error.headers, "application/json")


def _too_large() -> HTTPException:
    limits = f"{MAX_BODY_BYTES >> 20} MiB and {MAX_WAITING_RECORDS:,} records"
    return HTTPException(413, f"a request may have up to {limits}, so send it in parts")


class Intake:
    """/predict or /labels, as a bare ASGI app, since Starlette's layers cost more than a prediction."""

    def __init__(self, uploads: Uploads, are_labels: bool, transform: Transform | None = None) -> None:
        self.uploads, self.queue, self.are_labels, self.transform = uploads, uploads.queue, are_labels, transform

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.queue.n_requests += 1
        try:
            if self.are_labels and not self.queue.service.takes_labels:
                raise HTTPException(409, "this is a replica, which does not learn. Send labels to the learner")
            body = await self.uploads.read(scope, receive)
            self.queue.admit(0)
            given = parse(body)
            if type(given) is dict and not (self.transform or may_be_wrapped(given)):
                answers = await self.queue.submit([given], self.are_labels, len(body))
            else:
                answers = await self._submit_usable(given if type(given) is list else [given], len(body))
        except Unavailable as error:
            return await _explain(None, HTTPException(503, str(error), {"Retry-After": "1"}))(scope, receive, send)
        except HTTPException as error:
            return await _explain(None, error)(scope, receive, send)
        except ClientDisconnect:
            return None
        status, content = self._reply(answers, type(given) is list)
        headers = [JSON, (b"content-length", b"%d" % len(data := to_json(content)))]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        return await send({"type": "http.response.body", "body": data})

    async def _submit_usable(self, given: list[Value], n_bytes: int) -> list[Answer]:
        if len(given) > MAX_WAITING_RECORDS:
            raise _too_large()
        if not self.transform and set(map(type, given)) == {dict} and not any(map(may_be_wrapped, given)):
            return await self.queue.submit(given, self.are_labels, n_bytes)
        checked = list(map(self._checked, given))
        records = [each for each in checked if isinstance(each, dict)]
        answers = iter(await self.queue.submit(records, self.are_labels, n_bytes) if records else ())
        return [next(answers) if isinstance(each, dict) else each for each in checked]

    def _checked(self, given: object) -> Record | str | None:
        """The record to submit, why there is none, or None for a change event that holds no row."""
        if not isinstance(given, dict):
            return f"a record must be a JSON object with named fields, not {quoted(given)}"
        try:
            row = row_of(given) if may_be_wrapped(given) else given
        except ValueError as error:
            return str(error)
        if row is None or (row is given and not self.transform):
            return row
        try:  # through JSON, so that the journal gives back just what was learned
            return _decode(to_json(dict((self.transform or dict)({k: v for k, v in row.items() if v is not None}))))
        except (ConnectionError, TimeoutError) as error:
            raise Unavailable(f"the transform failed: {error!r}") from None
        except Exception as error:
            return f"the transform failed: {error!r}"

    def _reply(self, answers: list[Answer], is_array: bool) -> tuple[int, object]:
        if str not in map(type, answers):
            return 200, {"accepted": len(answers)} if self.are_labels else answers if is_array else answers[0]
        refused = [{"index": index, "error": each} for index, each in enumerate(answers) if isinstance(each, str)]
        if not is_array:
            return 422, {"error": answers[0]}
        error = f"{len(refused)} of {len(answers)} were refused, and the others were taken. "
        reply = {"error": error + "At index {index}: {error}".format(**refused[0]), "refused": refused}
        reply["accepted"] = len(answers) - len(refused)  # type: ignore[assignment]
        return 422, reply | ({} if self.are_labels else {"answers": [None if type(a) is str else a for a in answers]})


def application(
    queue: RequestQueue, monitor: Monitor, report: Callable[[], None], transform: Transform | None, has_token: bool
) -> ASGIApp:
    """`report` brings the monitor up to date."""
    service, uploads, registry = queue.service, Uploads(queue), registry_of(monitor)

    async def health(_: Request) -> Response:
        """Trouble with labels is no reason for a load balancer to take the predictions away."""
        if trouble := queue.failure or service.trouble:
            return PlainTextResponse(f"{trouble}\n", 503)
        return PlainTextResponse(f"ok, but {service.note}\n" if service.note else "ok\n")

    async def metrics(_: Request) -> Response:
        with suppress(Unavailable):
            await queue.catch_up()
            queue.guarded(report)
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    async def openapi(_: Request) -> Response:
        try:
            await queue.catch_up()
        except Unavailable as error:
            raise HTTPException(503, str(error)) from None
        return Response(to_json(describe(service, has_token)), media_type="application/json")

    intakes = {"/predict": Intake(uploads, False, transform), "/labels": Intake(uploads, True)}
    routes = [Route(path, intake, methods=["POST"]) for path, intake in intakes.items()]
    routes += [Route("/health", health), Route("/metrics", metrics), Route("/openapi.json", openapi)]
    router = Starlette(routes=routes, exception_handlers={HTTPException: _explain})

    def route(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        return (intakes.get(scope["path"], router) if scope["method"] == "POST" else router)(scope, receive, send)

    return route
