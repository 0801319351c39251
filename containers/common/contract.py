"""SageMaker's container contract, for the sample programs: folders, hyperparameters and a model server."""

import json
import os
import sys
import traceback
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

BASE = Path(os.environ.get("SAGEMAKER_BASE_DIR", "/opt/ml"))
MODEL = BASE / "model"
CHECKPOINTS = BASE / "checkpoints"
OUTPUT_DATA = BASE / "output" / "data"
ADAPTER_HEADER = "X-Amzn-SageMaker-Adapter-Identifier"

# Takes a request's body and content type, and returns the reply's. A ValueError is the caller's fault.
Predict = Callable[[bytes, str], tuple[bytes, str]]


def channel(name: str) -> Path:
    return BASE / "input" / "data" / name


def hyperparameters() -> dict[str, str]:
    """The job's hyperparameters. SageMaker delivers every value as text."""
    values: dict[str, str] = json.loads((BASE / "input" / "config" / "hyperparameters.json").read_text())
    return values


def serve(predict: Predict, load_adapter: Callable[[Path], Predict] | None = None) -> None:
    """Answers /ping and /invocations until the process is stopped.

    Args:
        load_adapter: Given an adapter's folder, returns what answers its requests. This adds /adapters.
    """
    adapters: dict[str, Predict] = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.reply(200 if self.path == "/ping" else 404, b"", "text/plain")

        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            adapter = self.headers.get(ADAPTER_HEADER)
            try:
                if urlsplit(self.path).path == "/adapters":
                    self.register(json.loads(body) if body else dict(parse_qsl(urlsplit(self.path).query)))
                elif answer := adapters.get(adapter) if adapter else predict:
                    self.reply(200, *answer(body, self.headers.get("Content-Type", "")))
                else:
                    self.reply(404, b"There is no such adapter.", "text/plain")
            except ValueError as error:
                self.reply(400, str(error).encode(), "text/plain")

        def do_DELETE(self) -> None:
            removed = adapters.pop(unquote(self.path).removeprefix("/adapters/"), None)
            self.reply(200 if removed else 404, b"", "text/plain")

        def register(self, fields: dict[str, str]) -> None:
            if not load_adapter:
                raise ValueError("This program serves no adapters.")
            try:
                adapters[fields["name"]] = load_adapter(Path(fields["src"]))
            except (KeyError, OSError) as error:
                raise ValueError(f"The adapter cannot be loaded: {error}") from None
            self.reply(200, b"", "text/plain")

        def reply(self, status: int, body: bytes, content_type: str) -> None:
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: Any) -> None:
            """Keeps the health checks out of the log."""

    # In a container SageMaker connects from outside. A local process must not listen beyond loopback.
    host = "127.0.0.1" if "SAGEMAKER_BASE_DIR" in os.environ else "0.0.0.0"
    port = int(os.environ.get("SAGEMAKER_BIND_TO_PORT", "8080"))
    ThreadingHTTPServer((host, port), Handler).serve_forever()


def main(**commands: Callable[[], None]) -> None:
    """Runs the command that SageMaker names, `train` or `serve`, and reports why it crashed."""
    if len(sys.argv) != 2 or sys.argv[1] not in commands:
        sys.exit(f"usage: {sys.argv[0]} {'|'.join(commands)}")
    try:
        commands[sys.argv[1]]()
    except Exception as error:
        traceback.print_exc()
        (BASE / "output").mkdir(parents=True, exist_ok=True)
        (BASE / "output" / "failure").write_text(f"{type(error).__name__}: {error}")
        sys.exit(1)
