"""A loopback HTTP server that keeps what is posted to it."""

import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.fleet import until


@dataclass
class Posted:
    path: str
    headers: dict
    body: bytes


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        receiver = self.server
        body = self.rfile.read(int(self.headers["content-length"]))
        receiver.posts.append(Posted(self.path, dict(self.headers), body))
        answer = receiver.answers.pop(0) if receiver.answers else 200
        with suppress(OSError):
            if answer == "trickle":
                self.wfile.write(b"HTTP/1.1 200 OK\r\nx-slow: ")
                while not receiver.released.wait(0.05):
                    self.wfile.write(b"a")
                self.wfile.write(b"\r\n\r\n")
            elif answer == "endless":
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                while not receiver.released.is_set():
                    self.wfile.write(b"a" * 65536)
            else:
                self.send_response(answer)
                self.send_header("location", "/elsewhere")
                self.send_header("content-length", "0")
                self.end_headers()

    def log_message(self, *_):
        pass


class Receiver(ThreadingHTTPServer):
    """`answers` are used in turn: a status, "trickle" (until `released`) or "endless". Then it gives 200."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.posts, self.answers, self.released = [], [], threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.released.set()
        self.shutdown()
        self.server_close()

    def await_posts(self, count):
        until(lambda: len(self.posts) >= count, f"{count} post(s)")
        return self.posts

    def spans(self, run_id):
        """Pairs of a span and its attributes."""
        batches = [ExportTraceServiceRequest.FromString(post.body) for post in list(self.posts)]
        spans = [s for b in batches for r in b.resource_spans for scope in r.scope_spans for s in scope.spans]
        pairs = [(s, {a.key: a.value.ListFields()[0][1] for a in s.attributes}) for s in spans]
        return [(span, attributes) for span, attributes in pairs if attributes["okstra.run.id"] == run_id]

    def await_spans(self, run_id, count):
        return until(lambda: len(spans := self.spans(run_id)) >= count and spans, f"{count} span(s)")
