"""A model server with adapters, several models and streams, for the tests of the local service's hosting.

A plain request is answered with what the server knows. A request that starts with `do ` is Python to run,
in which `send(bytes)` streams a chunk. An adapter or a model is a folder whose file `w` holds a word.
"""

import json
import os
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

base = Path(os.environ["SAGEMAKER_BASE_DIR"])
adapters, models, loads = {}, {}, []


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.reply(200 if self.path in ("/ping", "/models", *(f"/models/{name}" for name in models)) else 404)

    def do_DELETE(self):
        _, kind, name = self.path.split("/")
        self.reply(200 if (adapters if kind == "adapters" else models).pop(name, None) else 404)

    def do_POST(self):
        body, url = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode(), urlsplit(self.path)
        adapter = self.headers.get("X-Amzn-SageMaker-Adapter-Identifier")
        model = url.path.split("/")[2] if url.path.endswith("/invoke") else None
        if url.path == "/adapters":
            self.load_adapter(**dict(parse_qsl(url.query)))
        elif url.path == "/models":
            self.load_model(**json.loads(body))
        elif (adapter and adapter not in adapters) or (model and model not in models):
            self.reply(404, "not loaded")
        elif body.startswith("do "):
            self.run(body.removeprefix("do "))
        else:
            known = {"pid": os.getpid(), "version": os.environ.get("VERSION"), "headers": dict(self.headers)}
            known |= {"word": adapters.get(adapter) or models.get(model), "loads": loads}
            self.reply(200, json.dumps(known | {"held": sorted([*adapters.values(), *models.values()])}))

    def load_adapter(self, name, src, preload, pin):
        word = Path(src, "w").read_text()
        if name in adapters or word in ("bad", os.environ.get("REFUSES")):
            self.reply(400, f"rank of {word} is greater than max_lora_rank")
        else:
            adapters[name] = word
            self.reply(200)

    def load_model(self, model_name, url):
        word = Path(url, "w").read_text()
        if word == "huge" or len(models) >= 2:
            self.reply(507, "out of memory")
        elif word == "bad":
            self.reply(500, "cannot unpickle")
        else:
            while word.startswith("/") and not Path(word).exists():
                time.sleep(0.02)
            models[model_name] = word
            loads.append(word)
            self.reply(200)

    def run(self, code):
        has_begun = False

        def send(data):
            nonlocal has_begun
            if not has_begun:
                has_begun = True
                self.send_response(200)
                self.send_header("Content-Type", "text/event-stream")
                self.send_header("Transfer-Encoding", "chunked")
                self.end_headers()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

        exec(code, {**globals(), "send": send, "self": self})
        if has_begun:
            send(b"")

    def reply(self, status, text=""):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    exec(os.environ.get("FIRST", ""))
    ThreadingHTTPServer(("127.0.0.1", int(os.environ["SAGEMAKER_BIND_TO_PORT"])), Handler).serve_forever()
