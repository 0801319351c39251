"""A model that `train` leaves uncompressed goes through the later steps, on the local service."""

import os
from unittest import mock

import pytest

from support.local import unique
from support.service import BUCKET, ROLE
from support.steps import needs_image_tables, run

SCRIPT = """
import os
from pathlib import Path

def model_fn(folder): return Path(folder, "weights").read_text()
def transform_fn(model, body, content_type, accept): return f"weights {model}", "text/plain"

if __name__ == "__main__":
    weights = Path(os.environ["SM_MODEL_DIR"], "weights")
    print(f"score={weights.read_text()}") if weights.exists() else weights.write_text("7")
"""


@pytest.mark.slow
@needs_image_tables
def test_an_uncompressed_model_is_scored_registered_and_served(local_service, tmp_path):
    (tmp_path / "all.py").write_text(SCRIPT)
    code = {"framework": "sklearn", "framework_version": "1.2-1"}
    code |= {"source_dir": str(tmp_path), "entry_point": "all.py"}
    with mock.patch.dict(os.environ, local_service.env):
        fit = run(
            "train",
            **code,
            role=ROLE,
            model_artifact_path=f"s3://{BUCKET}/{unique('models')}",
            request_overrides={"OutputDataConfig": {"CompressionType": "NONE"}},
        )
        code["model_artifact_url"] = fit["model_artifact_url"]
        scores = run("evaluate", **code, role=ROLE, metric_definitions={"score": "name=value"})
        version = run("register_model", **code, group=unique("group"), approval_status="Approved")
        model = run("model", role=ROLE, model_package=version["model_package_arn"])
        endpoint = {"endpoint_name": run("deploy", model_name=model["model_name"])["endpoint_name"]}
        try:
            reply = run("invoke", **endpoint, body="1")
        finally:
            run("delete_endpoint", **endpoint)
    assert (scores["metrics"], reply) == ({"score": 7}, {"response": "weights 7"})
