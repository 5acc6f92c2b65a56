"""Two changes to how uvicorn speaks HTTP."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

GO_ON = b"HTTP/1.1 100 Continue\r\n\r\n"  # which a client awaits before it sends its body


class GatheringTransport:
    """Keeps what is written until the answer is complete.

    uvicorn writes an answer's head and body apart, and each write is a system call that wakes the client.
    """

    def __init__(self, transport: asyncio.Transport) -> None:
        self.transport, self.is_closing, self.parts = transport, transport.is_closing, list[bytes]()

    def __getattr__(self, name: str) -> object:
        return getattr(self.transport, name)

    def write(self, data: bytes) -> None:
        self.parts.append(data)
        if data == GO_ON:
            self.flush()

    def flush(self) -> None:
        if self.parts and not self.is_closing():
            self.transport.write(b"".join(self.parts))
        self.parts.clear()

    def close(self) -> None:
        self.flush()
        self.transport.close()


class HttpProtocol(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.gathering = GatheringTransport(transport)
        super().connection_made(self.gathering)  # type: ignore[arg-type]

    def on_response_complete(self) -> None:
        self.gathering.flush()
        HttpToolsProtocol.on_response_complete(self)

    def data_received(self, data: bytes) -> None:
        """Java's HttpClient offers HTTP/2 by default, and the parser then skips the body. No JSON has this line."""
        HttpToolsProtocol.data_received(self, data.replace(b"\r\nUpgrade: h2c\r\n", b"\r\n"))
