"""A job's program and a model server, steered by hyperparameters and environment variables."""

import os
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "containers" / "common"))
import contract


def train():
    settings = contract.hyperparameters()
    print(f"started {sorted(settings.items())}", flush=True)
    time.sleep(float(settings.get("sleep", 0)))
    if "crash" in settings:
        raise RuntimeError(settings["crash"].replace("X", settings.get("x", "X")))
    if "silent" not in settings:
        print(f"loss={float(settings.get('x', 1)) ** 2}")
    (contract.MODEL / "model.txt").write_text("model")


def serve():
    if os.environ["REPLY"] == "crash":
        sys.exit("the model cannot be loaded")

    def predict(body, content_type):
        if body == b"bad":
            raise ValueError("that is no image")
        return f"{os.environ['REPLY']} {content_type} ".encode() + body, "text/plain"

    contract.serve(predict)


contract.main(train=train, serve=serve)
