"""`process` and `model` with a user's script, on the local service."""

import gzip
import io
import os
import random
import tarfile
from unittest import mock

import pytest

from kfp_sagemaker.aws.client import s3, s3_files
from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.core.errors import InputError
from support.local import Cloud, archive, unique
from support.service import BUCKET, ROLE
from support.simulated import World
from support.steps import request, run

STEP = {"role": ROLE, "image": "none"}
PREPARE = """
import os, sys
import shared
print("rows=1")
print(f"rows={shared.ROWS}")
with open(os.environ["SAGEMAKER_BASE_DIR"] + "/processing/output/train/arguments", "w") as file:
    file.write(repr(sys.argv[1:]))
"""
SERVE = """
from beside import WORD
def model_fn(folder): return open(folder + "/weights").read()
def transform_fn(model, body, content_type, accept): return f"{WORD} {model}", "text/plain"
"""


@pytest.fixture(scope="module")
def cloud(local_service):
    with mock.patch.dict(os.environ, local_service.env):
        yield Cloud(local_service.folder, local_service.env)


@pytest.fixture
def code(tmp_path):
    files = {"shared.py": "ROWS = 7", "a b/prepare $(x).py": PREPARE, "in/serve.py": SERVE}
    for name, text in (files | {"in/beside.py": "WORD = 'hello'", "top.py": ""}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    return STEP | {"source_dir": str(tmp_path), "entry_point": "top.py"}


@pytest.fixture
def repacked(cloud, code):
    def create(model, aws=None, **more):
        name = run("model", aws, **code | {"model_artifact_url": model} | more)["model_name"]
        container = cloud.sagemaker.describe_model(ModelName=name)["PrimaryContainer"]
        assert container["Environment"]["SAGEMAKER_SUBMIT_DIRECTORY"] == "/opt/ml/model/code"
        return container.get("ModelDataUrl") or container["ModelDataSource"]["S3DataSource"]["S3Uri"]

    return create


def model_with(cloud, files):
    return cloud.upload({"model.tar.gz": archive(files)}) + "/model.tar.gz"


def objects_in(folder):
    return len(s3_files.objects_under(Aws(), f"{folder}/"))


def recording(calls):
    aws = Aws()
    attempt = aws.attempt

    def record(service, call, /, **fields):
        calls.append((call, fields))
        return attempt(service, call, **fields)

    aws.attempt = record
    return aws


@pytest.mark.slow
def test_a_script_is_processed_and_its_metrics_are_read(cloud, code):
    outputs = run(
        "process",
        **code | {"entry_point": "a b/prepare $(x).py"},
        container_arguments=["two words", "$HOME"],
        output_config=["train"],
        metric_definitions={"rows": "name=value"},
    )
    folder = f"s3://sagemaker-us-east-1-123456789012/{outputs['job_name']}/train/"
    assert (outputs["output_artifacts"], outputs["metrics"]) == ({"train": folder}, {"rows": 7})
    bucket, key = f"{folder}arguments".split("/", 3)[2:]
    assert cloud.s3.get_object(Bucket=bucket, Key=key)["Body"].read() == b"['two words', '$HOME']"


@pytest.mark.parametrize(
    ("inputs", "folder"),
    [
        ({"output_config": {"a": "s3://b/data/a"}}, "s3://b/data/source/"),
        (
            {"output_config": {"a": "s3://b/data/a"}, "input_config": {"raw": "s3://b/data"}},
            "s3://sagemaker-",
        ),
        ({"output_config": {"a": "s3://b/"}}, "s3://sagemaker-us-east-1-123456789012/source/"),
        ({"output_config": "a, b", "staging_path": "s3://b/mine"}, "s3://b/mine/source/"),
    ],
)
def test_code_never_lands_among_the_data(code, inputs, folder):
    assert request("process", **code, **inputs)["ProcessingInputs"][-1]["S3Input"]["S3Uri"].startswith(folder)


@pytest.mark.parametrize(
    ("name", "inputs", "message"),
    [
        ("process", {"container_entrypoint": "sh"}, "container_entrypoint: entry_point names the program"),
        ("process", {"input_config": {"code": "s3://b/c"}}, "input_config: the input `code` brings"),
        ("process", {"output_config": ["s3://b/c"]}, "no name for a folder"),
        ("model", {"model_package": "p"}, "model_package brings its own code"),
        ("model", {"model_artifact_url": "s3://b/m/", "staging_path": "s3://b/m/x"}, "within the model's"),
    ],
)
def test_inputs_that_do_not_go_with_a_script(code, name, inputs, message):
    with pytest.raises(InputError, match=message):
        request(name, **code, **inputs)


def test_a_script_in_a_subfolder_is_served_under_isolation(cloud, code):
    inputs = code | {"entry_point": "in/serve.py", "model_artifact_url": model_with(cloud, {"weights": "w"})}
    endpoint = run("deploy", model_name_1=run("model", **inputs)["model_name"])["endpoint_name"]
    assert run("invoke", endpoint_name=endpoint, body="1")["response"] == "hello w"
    run("delete_endpoint", endpoint_name=endpoint)


def test_a_folder_of_code_replaces_the_models_own_and_a_lone_script_joins_it(cloud, repacked, tmp_path):
    model = model_with(cloud, {"./weights": "w", "./code/old.py": "", "code/top.py": "old", "codebook": ""})
    files = cloud.unpacked(repacked(model))
    assert {"./weights", "codebook", "code/in/serve.py"} <= set(files) and "./code/old.py" not in files
    files = cloud.unpacked(repacked(model, source_dir="", entry_point=str(tmp_path / "top.py")))
    assert (
        set(files) == {"./weights", "./code/old.py", "codebook", "code/top.py"} and not files["code/top.py"]
    )


def test_a_copy_is_made_once_for_each_state_of_the_model_and_the_code(cloud, repacked, tmp_path):
    model, calls = model_with(cloud, {"weights": "1"}), []
    first = repacked(model)
    assert first.startswith(model.replace("model.tar.gz", "repacked/"))
    assert repacked(model, recording(calls)) == first
    assert {call for call, request in calls if "Range" not in request} == {
        "HeadObject",
        "DescribeModel",
        "CreateModel",
    }
    cloud.s3.put_object(Bucket=BUCKET, Key=model.split("/", 3)[3], Body=archive({"weights": "2"}))
    second = repacked(model)
    (tmp_path / "top.py").write_text("edited = True")
    assert len({first, second, repacked(model)}) == 3


def test_a_name_that_is_taken_is_refused_before_the_copy(cloud, repacked):
    name, other = unique("model"), model_with(cloud, {"weights": "2"})
    repacked(model_with(cloud, {"weights": "1"}), model_name=name)
    with pytest.raises(InputError, match="exists, with a different request"):
        repacked(other, model_name=name)
    assert objects_in(other.removesuffix("/model.tar.gz")) == 1


def test_a_large_model_goes_in_parts_under_its_key(cloud, repacked, monkeypatch):
    monkeypatch.setattr(s3_files, "_PART_BYTES", 5 << 20)
    weights, packed, calls = random.Random(0).randbytes(7 << 20), io.BytesIO(), []
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=0) as tar:
        (member := tarfile.TarInfo("weights")).size = len(weights)
        tar.addfile(member, io.BytesIO(weights))
    model = cloud.upload({"m.tar.gz": packed.getvalue()}) + "/m.tar.gz"
    uri = repacked(model, recording(calls), output_encryption_key="alias/team")
    with tarfile.open(fileobj=io.BytesIO(cloud.read(uri))) as tar:
        assert tar.extractfile("weights").read() == weights
    assert dict(calls)["CreateMultipartUpload"]["SSEKMSKeyId"] == "alias/team"
    assert dict(calls)["UploadPart"]["PartNumber"] == 2
    cut, calls = cloud.upload({"m.tar.gz": packed.getvalue()[:-4]}), []
    with pytest.raises(InputError, match=r"is not a whole \.tar\.gz"):
        repacked(f"{cut}/m.tar.gz", recording(calls))
    assert calls[-1][0] == "AbortMultipartUpload"
    assert objects_in(cut) == 1


@pytest.mark.parametrize(
    ("image", "requirements"), [("tensorflow-inference:2.18-cpu", ""), ("pytorch-inference:2.6-cpu", "a")]
)
def test_a_folder_is_copied_for_an_image_that_needs_the_code_within_it(cloud, repacked, image, requirements):
    folder = cloud.upload({"model/1/weights": "w", "model/code/old.py": ""})
    s3.write_object(Aws(), f"{folder}/model/1/", b"")  # As S3's console marks a folder.
    source = cloud.upload({"c.tar.gz": archive({"inference.py": "", "requirements.txt": requirements})})
    copy = repacked(
        f"{folder}/model/",
        image=f"763104351884.dkr.ecr.us-east-1.amazonaws.com/{image}",
        source_dir=f"{source}/c.tar.gz",
        entry_point="inference.py",
        network_isolation=False,
    )
    assert set(s3_files.objects_under(Aws(), copy)) == {
        "1/weights",
        "code/inference.py",
        "code/requirements.txt",
    }


def test_code_from_s3_may_be_all_that_a_model_has(cloud, repacked):
    source = cloud.upload({"c.tar.gz": archive({"./top.py": "x"})}) + "/c.tar.gz"
    uri = repacked("", source_dir=source, staging_path=f"s3://{BUCKET}/staged")
    assert list(cloud.unpacked(uri)) == ["code/top.py"]


@pytest.mark.parametrize("content", [None, b"", b"a pickle", gzip.compress(b"no tar" * 100)], ids=range(4))
def test_a_model_that_is_missing_or_no_archive_creates_nothing(cloud, repacked, content):
    folder = cloud.upload({"other" if content is None else "m.tar.gz": content or b""})
    before = cloud.sagemaker.list_models(MaxResults=100)["Models"]
    with pytest.raises(InputError, match=r"^model_artifact_url: .*(does not exist|not a whole)"):
        repacked(f"{folder}/m.tar.gz")
    assert (objects_in(folder), cloud.sagemaker.list_models(MaxResults=100)["Models"]) == (1, before)


@pytest.mark.parametrize("files", [{}, {"weights": "1"}], ids=["empty", "saved"])
def test_a_model_with_no_file_is_warned_of(cloud, repacked, files, caplog):
    model = model_with(cloud, files)
    repacked(model)
    run("model", **STEP, model_artifact_url=model)
    assert caplog.text.count("must save its model in $SM_MODEL_DIR") == (0 if files else 2)


def test_a_model_that_hosting_cannot_unpack_is_refused():
    world = World()
    world.objects["bucket", "model.tar.gz"] = b"PK\x03\x04"
    model = {"role": ROLE, "image": "mine:1", "model_artifact_url": "s3://bucket/model.tar.gz"}
    with pytest.raises(InputError, match=r"^model_artifact_url .* not compressed with gzip"):
        run("model", world.connect(), **model)
    assert world.calls["CreateModel"] == 0
    run("model", world.connect(), **model, skip_checks="model-archive")
    assert world.calls["CreateModel"] == 1
