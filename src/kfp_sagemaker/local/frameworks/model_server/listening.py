"""Answers HTTP requests on the port that the service has chosen."""

import os
from collections.abc import Callable, Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from kfp_sagemaker.local.frameworks.images.framework import Answer

# Takes a request's method, path, body and headers.
Routes = Callable[[str, str, bytes, Mapping[str, str]], Answer]

_OWN_HEADERS = ("content-type", "content-length")


def listen(routes: Routes) -> None:
    class Handler(BaseHTTPRequestHandler):
        def answer(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            is_ping = (self.command, self.path) == ("GET", "/ping")
            answer = (
                Answer(b"", "text/plain")
                if is_ping
                else routes(self.command, self.path, body, dict(self.headers))
            )
            self.send_response(answer.status)
            self.send_header("Content-Type", answer.content_type)
            self.send_header("Content-Length", str(len(answer.body)))
            for name, value in answer.headers.items():
                if name.lower() not in _OWN_HEADERS:
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer.body)

        do_GET = do_POST = do_DELETE = answer

        def log_message(self, format: str, *args: Any) -> None:
            """Keeps the health checks out of the log."""

    ThreadingHTTPServer.request_queue_size = 128
    ThreadingHTTPServer(("127.0.0.1", int(os.environ["SAGEMAKER_BIND_TO_PORT"])), Handler).serve_forever()
