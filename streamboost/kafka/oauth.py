"""Tokens for SASL's OAUTHBEARER, from settings that a config file can hold. No token or secret is ever shown."""

import json
import logging
import threading
import time
from base64 import b64encode
from collections.abc import Mapping
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import quote_plus, urlencode
from urllib.request import Request, urlopen

from kafka.errors import KafkaConnectionError
from kafka.net.sasl.oauth import AbstractTokenProvider

from streamboost.aliases import Value
from streamboost.errors import OptionError

log = logging.getLogger("streamboost")

PREFIX = "sasl_oauthbearer_"  # then librdkafka's names, and token_file
SETTINGS = [
    PREFIX + name for name in ("token_endpoint_url", "client_id", "client_secret", "scope", "extensions", "token_file")
]
TIMEOUT_SECONDS, RETRY_SECONDS = 5, 5
USUAL_LIFE_SECONDS = 300  # for a server that does not say
SHARE_OF_LIFE = 0.8  # after which a token is renewed


class TokenProvider(AbstractTokenProvider):
    """By OAuth's grant for client credentials, or from a file that something else keeps fresh."""

    def __init__(self, settings: Mapping[str, Value]) -> None:
        given = {name.removeprefix(PREFIX): value for name, value in settings.items()}
        self._given, self._extensions = given, _pairs(given.get("extensions", {}))
        if ("token_file" in given) == (given.keys() >= {"token_endpoint_url", "client_id", "client_secret"}):
            raise OptionError(
                f"OAUTHBEARER needs either the Kafka settings {PREFIX}token_endpoint_url, {PREFIX}client_id and "
                f"{PREFIX}client_secret, or {PREFIX}token_file"
            )
        self._lock = threading.Lock()
        self._token, self._renew_at = "", 0.0

    def token(self) -> str:
        """If renewing fails, the last token is offered. The broker says whether it is still good."""
        with self._lock:
            if time.monotonic() >= self._renew_at:
                try:
                    self._token, life = self._from_file() if "token_file" in self._given else self._from_endpoint()
                    self._renew_at = time.monotonic() + SHARE_OF_LIFE * life
                except (OSError, HTTPException, ValueError, LookupError, TypeError) as error:
                    if not self._token:
                        raise KafkaConnectionError(f"cannot get an OAuth token: {_cause(error)}") from None
                    log.warning("cannot renew the OAuth token: %s", _cause(error))
                    self._renew_at = time.monotonic() + RETRY_SECONDS
            return self._token

    def extensions(self) -> dict[str, str]:
        return self._extensions

    def _from_file(self) -> tuple[str, float]:
        (token,) = Path(self._given["token_file"]).expanduser().read_text(encoding="utf-8-sig").split()
        return token, 0

    def _from_endpoint(self) -> tuple[str, float]:
        given = self._given
        form = {"grant_type": "client_credentials"} | ({"scope": given["scope"]} if "scope" in given else {})
        login = ":".join(quote_plus(str(given[name])) for name in ("client_id", "client_secret"))
        request = Request(given["token_endpoint_url"], urlencode(form).encode(), {"Accept": "application/json"})
        request.add_unredirected_header("Authorization", f"Basic {b64encode(login.encode()).decode()}")
        with urlopen(request, timeout=TIMEOUT_SECONDS) as response:
            answer = json.load(response)
        return answer["access_token"], float(answer.get("expires_in") or USUAL_LIFE_SECONDS)


def _pairs(extensions: str | Mapping[str, object]) -> dict[str, str]:
    """A table, or "a=1,b=2"."""
    try:
        pairs = [each.split("=", 1) for each in extensions.split(",")] if isinstance(extensions, str) else extensions
        return {str(name).strip(): str(value).strip() for name, value in dict(pairs).items()}
    except (ValueError, TypeError):
        raise OptionError(f"the Kafka setting {PREFIX}extensions must be a table, or name=value,name=value") from None


def _cause(error: Exception) -> str:
    if isinstance(error, HTTPError):
        return f"the endpoint answered {error.code}. Check the client's id, secret and scope"
    return str(error) if isinstance(error, OSError) else "there is none at that endpoint or in that file"
