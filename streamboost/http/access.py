"""Who may call. Whoever can send labels controls the model, and a page in a browser can send to loopback."""

import hmac
import ipaddress
import os
import socket
from collections.abc import Awaitable
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from streamboost.errors import OptionError
from streamboost.http.settings import TOKEN_VARIABLE
from streamboost.runtime.monitoring import parse_address

OPEN_PATH = "/health"  # for probes that can send no token


def read_token() -> str | None:
    return os.environ.get(TOKEN_VARIABLE, "").strip() or None


def bind(address: str, token: str | None, is_shared: bool) -> socket.socket:
    """It does not listen yet."""
    try:
        found = socket.getaddrinfo(*parse_address(address), type=socket.SOCK_STREAM)
        family, kind, protocol, _, place = min(found, key=lambda each: each[0] != socket.AF_INET)
        if token is None and not ipaddress.ip_address(place[0]).is_loopback:
            raise ValueError(f"beyond loopback it needs a token, so set {TOKEN_VARIABLE} to a long random text")
        listener = socket.socket(family, kind, protocol)
        try:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
            if is_shared:
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, True)
            listener.bind(place)
        except OSError:
            listener.close()
            raise
    except (OSError, ValueError) as error:
        raise OptionError(f"cannot serve at {address!r}: {error}") from None
    return listener


@lru_cache(64)
def names_loopback(host: bytes) -> bool:
    try:
        name = urlsplit(f"//{host.decode()}").hostname or "localhost"
        return name.rstrip(".") == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False


class Access:
    """ASGI middleware."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self.app, self.token = app, token and token.encode()

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        scope["header_of"] = headers = dict(scope["headers"])
        if scope["path"] == OPEN_PATH or not (refusal := self._refusal(scope["method"], headers)):
            return self.app(scope, receive, send)
        status, reason = refusal
        challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else None
        return JSONResponse({"error": reason}, status, challenge)(scope, receive, send)

    def _refusal(self, method: str, headers: dict[bytes, bytes]) -> tuple[int, str] | None:
        if self.token:
            scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not hmac.compare_digest(given.strip(), self.token):
                return 401, f"send the server's {TOKEN_VARIABLE} as the header Authorization: Bearer TOKEN"
        elif not names_loopback(headers.get(b"host", b"")):  # a page's own name can be made to resolve to loopback
            return 403, f"the Host header must be localhost or a loopback address, unless {TOKEN_VARIABLE} is set"
        if b"origin" in headers:
            return 403, "requests from web pages are refused"
        if method == "POST":  # a page cannot send this type to another site without asking first
            kind = headers.get(b"content-type", b"")
            if kind != b"application/json" and kind.partition(b";")[0].strip().lower() != b"application/json":
                return 415, "send the header Content-Type: application/json"
        return None
