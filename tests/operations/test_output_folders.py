"""A step hands on only what its job wrote."""

import os
from unittest import mock

import pytest

from kfp_sagemaker.core.errors import ServiceError
from support.local import PROBE, serving, unique, until
from support.service import BUCKET, ROLE
from support.steps import request, run


@pytest.fixture(scope="module")
def cloud(tmp_path_factory):
    with (
        serving(tmp_path_factory.mktemp("folders"), {"probe": PROBE}) as cloud,
        mock.patch.dict(os.environ, cloud.env),
    ):
        yield cloud


@pytest.fixture
def folder(cloud):
    return f"s3://{BUCKET}/{unique('out')}/o"


def writing(folder, script, **inputs):
    words = ["sh", "-c", f"cd $SAGEMAKER_BASE_DIR/processing/output/o; {script}"]
    return {
        "role": ROLE,
        "image": "shell",
        "container_entrypoint": words,
        "output_config": {"o": folder},
    } | inputs


@pytest.mark.slow
def test_older_files_fail_the_step_and_stay(cloud, folder):
    cloud.s3.put_object(Bucket=BUCKET, Key=f"{folder.split('/', 3)[3]}/")
    assert run("process", **writing(folder, "touch a b"))["output_artifacts"] == {"o": folder}
    cloud.s3.put_object(Bucket=BUCKET, Key=f"{folder.split('/', 3)[3]}-beside/a")
    assert run("process", **writing(folder, "touch a b"))["output_artifacts"] == {"o": f"{folder}/"}
    with pytest.raises(
        ServiceError, match=rf"older files, which it did not write: {folder}/b\. .*allow_other_files"
    ):
        run("process", **writing(folder, "touch a"))
    assert {"a", "b"} <= cloud.files(folder).keys()

    mixed = writing(folder, "touch a", reuse=True)
    assert run("process", **mixed, allow_other_files=True) == run("process", **mixed, allow_other_files=True)
    with pytest.raises(ServiceError, match="older files"):
        run("process", **mixed)


@pytest.mark.slow
def test_a_transform_too(cloud, folder):
    inputs = {"model_name": cloud.model(), "output_location": folder}
    run("batch_transform", **inputs, input_location=cloud.upload({"a": "1", "b": "2"}))
    with pytest.raises(ServiceError, match=r"older files.*b\.out"):
        run("batch_transform", **inputs, input_location=cloud.upload({"a": "1"}))


@pytest.mark.slow
def test_a_retry_adopts_its_job_until_another_writes_over_it(cloud, folder):
    mine = writing(folder, "echo mine > x", reuse=True, run_key=unique("run"))
    first = run("process", **mine)
    assert run("process", **mine) == first
    assert run("process", **mine | {"run_key": "later"}) == first

    run("process", **writing(folder, "echo theirs > x"))
    run("process", **mine, allow_other_files=True)
    assert run("process", **mine | {"run_key": "later"}, allow_other_files=True) != first
    assert cloud.read(f"{folder}/x") == b"mine\n"

    run("process", **writing(folder, "echo theirs > x"))
    assert run("process", **mine)["job_name"] == f"{first['job_name']}-2"
    assert cloud.read(f"{folder}/x") == b"mine\n"


@pytest.mark.slow
def test_a_job_that_runs_meanwhile_counts_only_if_it_has_the_same_folder(cloud, folder):
    other = request("process", **writing(folder, "sleep 600"))
    cloud.sagemaker.create_processing_job(**other)
    try:
        run("process", **writing(f"{folder}-beside", "touch x"))
        with pytest.raises(ServiceError, match=f"also that of the job {other['ProcessingJobName']}"):
            run("process", **writing(folder, "touch x"))
    finally:
        cloud.sagemaker.stop_processing_job(ProcessingJobName=other["ProcessingJobName"])
        until(lambda: cloud.settled(other["ProcessingJobName"], "ProcessingJob"))


def test_a_denied_listing_warns(cloud, folder, caplog):
    cloud.command("fault", "denied", match="ListObjectsV2", times=2)
    run("process", **writing(folder, "touch x"))
    assert "It is not known whether the output folder holds older files" in caplog.text
