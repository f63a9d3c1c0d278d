"""A set-up's network. Every server is the test's own, on loopback; other addresses are only classed."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

import pytest

from okstra_workers.model.errors import GateUnavailable
from okstra_workers.sandbox.addresses import Reach
from okstra_workers.sandbox.proxy import Proxy
from tests.support.gates import each_sandbox, write

# Fetches each line of `urls`, as a package manager would. "tunnel" goes by CONNECT, as HTTPS does.
FETCH = """
import http.client, os, socket, urllib.request
for way, host, port in map(str.split, open("urls")):
    if way == "direct":
        socket.create_connection((host, port))
    elif way == "tunnel":
        line = http.client.HTTPConnection(os.environ["HTTPS_PROXY"].removeprefix("http://"))
        line.set_tunnel(host, int(port))
        line.request("GET", "/package")
        open("got", "ab").write(line.getresponse().read())
    else:
        open("got", "ab").write(urllib.request.urlopen(f"http://{host}:{port}/package?v=1").read())
"""
GATE = {"setup": ["python3", "-c", FETCH], "command": ["cat", "got"]}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append((self.path, self.headers["Proxy-Authorization"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"package;")

    def do_CONNECT(self):
        self.server.seen.append((self.path, self.headers["Proxy-Authorization"]))
        self.send_response(200)
        self.end_headers()
        self.close_connection = False

    def log_message(self, *arguments):
        pass


@pytest.fixture
def new_server():
    def start():
        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        server.seen, server.port = [], server.server_port
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        stack.callback(server.shutdown)
        return server

    with ExitStack() as stack:
        yield start


@each_sandbox
def test_a_set_up_cannot_reach_the_workers_loopback(machine, new_server):
    server = new_server()
    hint = f'add "localhost:{server.port}" to sandbox.allow_hosts'
    for way, told in (("direct", "ConnectionRefusedError"), ("plain", hint), ("tunnel", hint)):
        write(machine.original, {"urls": f"{way} localhost {server.port}"})
        with pytest.raises(GateUnavailable, match=told):
            machine.prepare(GATE)

    assert server.seen == []


@each_sandbox
def test_a_set_up_reaches_an_allowed_host_and_the_command_does_not(machine, new_server):
    server = new_server()
    machine.restart(sandbox={"allow_hosts": [f"127.0.0.1:{server.port}"]})
    write(machine.original, {"urls": f"plain 127.0.0.1 {server.port}\ntunnel 127.0.0.1 {server.port}"})

    assert machine.run(GATE).output == "package;package;"
    assert not machine.run({"command": GATE["setup"]}).passed
    assert server.seen == [("/package?v=1", None), ("/package", None)]


@each_sandbox
def test_patched_files_reach_only_the_hosts_that_the_unpatched_ones_reached(machine, new_server):
    usual, other = new_server(), new_server()
    machine.restart(sandbox={"allow_hosts": ["127.0.0.1"]})
    write(machine.original, {"urls": f"plain 127.0.0.1 {usual.port}\n"})

    # This worker has not seen the unpatched set-up yet.
    more = machine.run(GATE, {"urls": f"plain 127.0.0.1 {usual.port}\n" * 2})
    elsewhere = machine.run(GATE, {"urls": f"plain 127.0.0.1 {other.port}"})

    assert more.output == "package;package;" and len(usual.seen) == 3
    assert not elsewhere.passed and "did not reach it before" in elsewhere.output and other.seen == []


def test_an_allowed_host_does_not_open_the_fleets_own_server(machine, new_server):
    server = new_server()
    machine.restart(redis_url=f"redis://127.0.0.1:{server.port}/0", sandbox={"allow_hosts": ["localhost"]})
    write(machine.original, {"urls": f"tunnel localhost {server.port}"})

    with pytest.raises(GateUnavailable, match="the fleet's own server"):
        machine.prepare(GATE)
    assert server.seen == []


def test_the_workers_own_proxy_is_used_and_its_password_stays_outside(machine, new_server, monkeypatch):
    company, mirror, closed = new_server(), new_server(), new_server()
    for name in ("HTTP_PROXY", "https_proxy"):
        monkeypatch.setenv(name, f"http://me:hunter2@127.0.0.1:{company.port}")
    monkeypatch.setenv("NO_PROXY", "localhost")
    machine.restart(sandbox={"allow_hosts": [f"127.0.0.1:{mirror.port}", f"localhost:{mirror.port}"]})
    urls = [f"{way} {mirror.port}" for way in ("plain 127.0.0.1", "tunnel 127.0.0.1", "plain localhost")]
    write(machine.original, {"urls": "\n".join(urls)})

    assert machine.run(GATE).output == "package;" * 3
    assert (
        "hunter2"
        not in machine.run({"setup": ["sh", "-c", "env > e"], "command": ["env", "cat", "e"]}).output
    )
    assert not machine.run(GATE, {"urls": f"plain 127.0.0.1 {closed.port}"}).passed
    login, place = "Basic bWU6aHVudGVyMg==", f"127.0.0.1:{mirror.port}"
    assert company.seen == [(f"http://{place}/package?v=1", login), (place, login), ("/package", None)]
    assert mirror.seen == [("/package?v=1", None)]


def test_a_request_hidden_in_a_header_is_not_passed_on(new_server):
    company = new_server()
    head = b"GET http://127.0.0.1:1/ HTTP/1.1\r\nX: y\n\nGET http://127.0.0.1:2/ HTTP/1.1\r\n\r\n"
    with (
        Proxy(Reach(allow_hosts=["127.0.0.1:1"]), {"http_proxy": f"127.0.0.1:{company.port}"}) as proxy,
        socket.create_connection(("127.0.0.1", proxy.port)) as client,
    ):
        client.sendall(head)

        assert client.recv(100).startswith(b"HTTP/1.1 400") and company.seen == []


def test_many_connections_share_one_look_up_and_a_failed_one_is_not_kept(new_server, monkeypatch):
    server, host, asked, look_up = new_server(), f"{uuid4().hex}.test", [], socket.getaddrinfo

    def failing_once(name, *more, **options):
        if name == host:
            asked.append(name)
            if len(asked) == 1:
                raise socket.gaierror(socket.EAI_AGAIN, "Try again")
        return look_up("127.0.0.1", *more, **options)

    def status(_):
        with closing(HTTPConnection("127.0.0.1", proxy.port)) as client:
            client.request("GET", f"http://{host}:{server.port}/package")
            return client.getresponse().status

    monkeypatch.setattr(socket, "getaddrinfo", failing_once)
    with Proxy(Reach(allow_hosts=[host]), {}) as proxy, ThreadPoolExecutor(4) as pool:
        assert status(0) == 502
        assert list(pool.map(status, range(20))) == [200] * 20

    assert len(asked) == 2
