"""One service on one loopback port."""

from __future__ import annotations

import socket
import socketserver
import ssl
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl

from accelbench_provider.emulator.core.refusals import Code, Refusal
from accelbench_provider.emulator.web.routes import Request, Response, Service


class Server(ThreadingHTTPServer):
    """Serves from construction until `close`. `broke` is told of each bug in a handler."""

    request_queue_size = 1024

    def __init__(
        self,
        service: Service,
        broke: Callable[[BaseException], None],
        tls: ssl.SSLContext | None = None,
    ) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.service = service
        self.broke = broke
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.url = f"{'https' if tls else 'http'}://{self.address}"
        self._tls = tls
        self._closed = False
        self._connections: set[socket.socket] = set()
        self._thread = threading.Thread(target=self._accept, name=self.url, daemon=True)
        self._thread.start()

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        # A connection wakes the accepting thread, which so has no need to poll.
        with suppress(OSError):
            socket.create_connection(("127.0.0.1", self.server_address[1]), timeout=5).close()
        self._thread.join()
        self.server_close()
        for connection in self._connections.copy():
            with suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def server_bind(self) -> None:
        # HTTPServer's own version looks up the host's name, which can take seconds.
        socketserver.TCPServer.server_bind(self)

    def get_request(self) -> tuple[socket.socket, Any]:
        connection, peer = self.socket.accept()
        if self._tls:
            # The handshake is left to the connection's thread, so a slow client blocks no other.
            connection = self._tls.wrap_socket(
                connection, server_side=True, do_handshake_on_connect=False
            )
        self._connections.add(connection)
        return connection, peer

    def close_request(self, request: Any) -> None:
        self._connections.discard(request)
        super().close_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        error = sys.exc_info()[1]
        # A client that hangs up, or distrusts the certificate, is no fault of the emulator's.
        if error and not isinstance(error, OSError):
            self.broke(error)

    def _accept(self) -> None:
        while not self._closed:
            self.handle_request()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def _serve(self) -> None:
        try:
            body = self._body()
        except ValueError:
            self.send_error(400, "Malformed body")
            return
        path, _, query = self.path.partition("?")
        headers = {name.lower(): value for name, value in self.headers.items()}
        parameters = parse_qsl(query, keep_blank_values=True)
        self._send(self._answer(Request(self.command, path, parameters, headers, body)))

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = _serve

    def log_message(self, format: str, *args: Any) -> None:
        """Stay quiet: the log of calls has what a test needs."""

    def _answer(self, request: Request) -> Response:
        try:
            return self.server.service.handle(request)
        except Exception as error:
            self.server.broke(error)
            return self.server.service.error(Refusal(Code.INTERNAL, f"Emulator bug: {error!r}"))

    def _body(self) -> bytes:
        if self.headers.get("Transfer-Encoding", "").lower() != "chunked":
            return self._exactly(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline().partition(b";")[0], 16):
            chunks.append(self._exactly(size))
            self.rfile.readline()
        while self.rfile.readline().strip():
            pass
        return b"".join(chunks)

    def _exactly(self, size: int) -> bytes:
        # A machine killed in the middle of an upload must not leave half an object.
        data = self.rfile.read(max(size, 0))
        if len(data) != size:
            raise ValueError("the body is not of the declared length")
        return data

    def _send(self, response: Response) -> None:
        self.send_response(response.status)
        for name, value in response.headers.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(response.body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(response.body)
