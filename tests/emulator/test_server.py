"""The HTTP server under every emulated service."""

import contextlib
import http.client
import socket
import ssl

import pytest
import requests

from accelbench_provider.emulator import Cloud, EmulatorError
from accelbench_provider.emulator.web.routes import Response, Service
from accelbench_provider.emulator.web.server import Server, loopback_tls
from tests.emulator.helpers import StillExecutor


@contextlib.contextmanager
def serving(tls=None):
    """Yield a server, and the list of the (name, body) pairs that it has accepted."""
    received, bugs = [], []

    def put(request, name):
        received.append((name, request.body))
        return Response(200, b"stored")

    routes = [(verb, "/([^/]+)", put) for verb in ("PUT", "HEAD")]
    with contextlib.closing(Server(Service(routes), bugs.append, tls)) as server:
        yield server, received
    assert bugs == []


@pytest.mark.parametrize(
    "rest",
    [
        b"Content-Length: 10\r\n\r\nhalf",
        b"Content-Length: ten\r\n\r\n",
        b"Content-Length: -1\r\n\r\n",
        b"Transfer-Encoding: chunked\r\n\r\na\r\nhalf",
        b"Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n",
    ],
)
def test_a_cut_or_malformed_upload_never_reaches_the_service(rest, capfd):
    with serving() as (server, received), socket.create_connection(server.server_address) as client:
        client.sendall(b"PUT /a HTTP/1.1\r\nHost: h\r\n" + rest)
        client.shutdown(socket.SHUT_WR)
        assert client.recv(100).startswith(b"HTTP/1.1 400")
    assert received == []
    assert capfd.readouterr() == ("", "")


def test_a_name_is_decoded_once_and_after_routing():
    with serving() as (server, received):
        requests.put(f"{server.url}/a%2Fb%252F%3F+%C3%A9?x=1", iter([b"in ", b"chunks"]))
    assert received == [("a/b%2F?+é", b"in chunks")]


def test_a_connection_is_reused_until_the_server_closes():
    with serving() as (server, _):
        client = http.client.HTTPConnection(server.address, timeout=60)
        for verb, body in (("PUT", b"stored"), ("HEAD", b""), ("PUT", b"stored")):
            client.request(verb, "/a")
            assert client.getresponse().read() == body
    with contextlib.closing(client):
        assert client.sock.recv(1) == b""


def test_a_client_that_never_shakes_hands_blocks_no_other():
    tls, authority = loopback_tls()
    trusting = ssl.create_default_context(cadata=authority.decode())
    trusting.verify_flags |= ssl.VERIFY_X509_STRICT
    with serving(tls) as (server, _), socket.create_connection(server.server_address):
        client = http.client.HTTPSConnection(server.address, timeout=60, context=trusting)
        with contextlib.closing(client):
            client.request("PUT", "/a")
            assert client.getresponse().read() == b"stored"


def test_a_bug_in_a_handler_is_reported_when_the_cloud_closes(tmp_path):
    cloud = Cloud(tmp_path, executor=StillExecutor())
    cloud.tokens.lifetime = None
    url = cloud.connection_extra()["accelbench_emulator"]["token"]
    status = requests.post(url).status_code
    with pytest.raises(EmulatorError, match="the emulator broke: TypeError"):
        cloud.close()
    assert status == 500
