"""Code that is uploaded and not embedded, under `run_pipeline`, `compile` and `lint`."""

import json
import os
import random
from unittest import mock

import pytest
from kfp import compiler, dsl

from kfp_sagemaker import components
from kfp_sagemaker.authoring import run_pipeline
from kfp_sagemaker.authoring.cluster.preparation import rehearsed
from kfp_sagemaker.authoring.code_uploads import plan_code_uploads
from kfp_sagemaker.authoring.compiled.tasks import task_tree
from kfp_sagemaker.cli.dispatch import dispatch
from kfp_sagemaker.core.errors import InputError
from support.local import Cloud
from support.service import BUCKET, ROLE

PIPELINE = """
from kfp import dsl
from kfp_sagemaker import components
CODE = dict(role="{role}", image="none", source_dir="src", entry_point="t.py")

@dsl.pipeline
def inner(bucket: str):
    fit = components.train(**CODE, model_artifact_path=f"s3://{{bucket}}/out/{{dsl.PIPELINE_JOB_ID_PLACEHOLDER}}")
    components.model(**CODE, model_artifact_url=fit.outputs["model"])
    components.model(**CODE, model_artifact_url=fit.outputs["model_artifact_url"])

@dsl.pipeline
def outer(bucket: str = "{bucket}"):
    inner(bucket=bucket){more}
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    def write(size, more=""):
        (tmp_path / "src").mkdir()
        (tmp_path / "src" / "t.py").write_text("pass")
        (tmp_path / "src" / "table").write_bytes(random.Random(size).randbytes(size))
        (tmp_path / "p.py").write_text(PIPELINE.format(role=ROLE, bucket=BUCKET, more=more))
        return tmp_path

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KFP_SAGEMAKER_IMAGE", "mine/components:1")
    return write


@pytest.fixture
def cloud(local_service):
    with mock.patch.dict(os.environ, local_service.env):
        yield Cloud(local_service.folder, local_service.env)


@pytest.mark.parametrize("size", [200_000, 5_000], ids=["too large for a step", "over a few KiB"])
def test_compile_uploads_it_once_where_the_step_would(project, cloud, capsys, size):
    folder = project(size)
    assert dispatch(["lint", "p.py"]) == dispatch(["compile", "p.py"]) == 0
    (uri,) = json.loads(capsys.readouterr().out)["uploads"]
    assert uri.startswith(f"s3://{BUCKET}/out/source/")
    assert len(cloud.read(uri)) > size
    assert (folder / "p.yaml").read_text().count(uri) == 3
    assert dispatch(["lint", "p.yaml"]) == 0


def test_small_code_is_embedded_with_no_call_to_aws(project, capsys):
    folder = project(100)
    dispatch(["compile", "p.py", "--output", "built/p.yml"])
    assert json.loads(capsys.readouterr().out) == {"output": "built/p.yml", "uploads": []}
    assert (folder / "built" / "p.yml").read_text().count("data:application/gzip") == 3


def test_a_pipeline_that_lint_refuses_is_neither_uploaded_nor_written(project, cloud):
    folder = project(200_001, '.set_retry(1, policy="Always")')
    with pytest.raises(InputError, match="policy"):
        dispatch(["compile", "p.py", "--arguments", f"{{bucket: {BUCKET}/refused}}"])
    assert not (folder / "p.yaml").exists() and not cloud.files(f"s3://{BUCKET}/refused")


def test_compile_overwrites_only_its_own_kind_of_file(project):
    (project(100) / "p.yaml").write_text("max_trials: 4")
    with pytest.raises(InputError, match="is no compiled pipeline"):
        dispatch(["compile", "p.py"])


@pytest.mark.slow
def test_defining_uploads_nothing_and_a_local_run_uploads_to_the_local_service(project, local_service):
    folder = project(200_002)

    @dsl.pipeline
    def pipeline() -> str:
        return components.model(role=ROLE, image="none", source_dir="src", entry_point="t.py").output

    name = run_pipeline(pipeline, dir=local_service.folder).outputs["Output"]
    model = local_service.client("sagemaker").describe_model(ModelName=name)
    assert model["PrimaryContainer"]["ModelDataUrl"].startswith("s3://sagemaker-local/repacked/")
    with pytest.raises(InputError, match="`kfp-sagemaker compile` and `run` upload it"):
        compiler.Compiler().compile(pipeline, "p.yaml")
    assert not (folder / "p.yaml").exists()


def test_what_would_fail_on_aws_is_refused_before_any_step_runs(project):
    (project(100) / "src" / "requirements.txt").write_text("six")
    code = {"role": ROLE, "image": "none", "source_dir": "src", "entry_point": "t.py"}

    def pipeline():
        fit = components.train(**code, model_artifact_path="s3://b/o", network_isolation=False)
        components.model(**code, model_artifact_url=fit.outputs["model"])

    with pytest.raises(InputError, match="model: network_isolation: an isolated container cannot download"):
        dsl.pipeline(pipeline)


CODE = {"role": ROLE, "image": "none", "source_dir": "src", "entry_point": "t.py"}


def codes(pipeline, **arguments):
    return [
        task.code
        for task in task_tree(rehearsed(pipeline.pipeline_spec, arguments)).descendants()
        if task.code
    ]


@pytest.mark.parametrize("unknown", ["model_artifact_path", "output_encryption_key", "assume_role"])
def test_code_that_fits_stays_while_only_the_run_can_tell_where_or_how_to_write_it(project, unknown):
    project(10_000)

    @dsl.pipeline
    def pipeline(given: str):
        components.train(**CODE, **{"model_artifact_path": "s3://b/out", unknown: given})

    given = {"model_artifact_path": "s3://b/out", "output_encryption_key": "alias/k", "assume_role": ROLE}
    assert codes(pipeline)[0].startswith("data:")
    assert codes(pipeline, given=given[unknown])[0].startswith("s3://b/out/source/")


def test_code_that_does_not_fit_goes_to_the_default_bucket_but_never_without_its_key(project):
    project(75_000)

    @dsl.pipeline
    def pipeline(folder: str, key: str):
        components.train(**CODE, model_artifact_path=folder, output_encryption_key=key)

    assert codes(pipeline, key="alias/k")[0].startswith("s3://sagemaker-region-account/source/")
    with pytest.raises(InputError, match="the KMS key in output_encryption_key is not known yet"):
        codes(pipeline)


def test_each_call_of_a_nested_pipeline_gets_its_code_in_its_own_bucket(project):
    project(10_000)

    @dsl.pipeline
    def inner(folder: str):
        components.train(**CODE, model_artifact_path=folder)

    @dsl.pipeline
    def outer():
        inner(folder="s3://one/out")
        inner(folder="s3://other/out")

    assert [code.split("/")[2] for code in codes(outer)] == ["one", "other"]


def test_the_key_of_request_overrides_counts_and_a_recurring_runs_macro_does_not(project):
    project(10_000)

    @dsl.pipeline
    def pipeline(folder: str):
        overrides = {"OutputDataConfig": {"KmsKeyId": "alias/k"}}
        components.train(
            **CODE, model_artifact_path="s3://b/o", staging_path=folder, request_overrides=overrides
        )

    uploads = plan_code_uploads(pipeline.pipeline_spec, {"folder": "s3://b/out/night-[[Index]]"})
    ((uri, upload),) = uploads.planned.items()
    assert (uri.startswith("s3://b/out/source/"), upload.place.kms_key) == (True, "alias/k")
