"""Operations with every output wanted, on only the uploaded package and their own libraries."""

import graphlib
import importlib.metadata
import importlib.util
import io
import shlex
import subprocess
import sys
import zipfile

import pytest

from kfp_sagemaker.authoring.cluster.package_archive import package_archive
from kfp_sagemaker.bootstrap import libraries
from kfp_sagemaker.operations import NAMES, load_operation
from support import pages, steps
from support.service import BUCKET, REPOSITORY, as_flags

pytestmark = pytest.mark.slow
IMAGES = steps.IMAGES


def in_a_pod(name, folder, given=""):
    """The words that start an operation, where Python finds nothing else. `given` are further flags."""
    if not (site := folder / f"site-{name}").exists():
        zipfile.ZipFile(io.BytesIO(package_archive())).extractall(site)
        for library in (*libraries.BOTOCORE, *libraries.for_step(load_operation(name).libraries)):
            installed = importlib.metadata.distribution(library)
            for top in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
                (site / top).symlink_to(installed.locate_file(top))
    outputs = [
        each for each in load_operation(name).outputs.model_fields if f"--{each}_output_path" not in given
    ]
    paths = [f"--{output}_output_path={name}-{output}" for output in outputs]
    return shlex.join(["env", f"PYTHONPATH={site}", sys.executable, "-SPm", "kfp_sagemaker", name, *paths])


def test_every_example(tmp_path):
    order = graphlib.TopologicalSorter({name: load_operation(name).usage.after for name in NAMES})
    for name in sorted(order.static_order(), key=lambda name: bool(load_operation(name).ends)):
        if name == "architecture_search" and not importlib.util.find_spec("torch"):
            continue  # Its example's program needs that.
        blocks = pages.BLOCK.findall((REPOSITORY / "components" / name / "README.md").read_text())
        text = "".join(text for _, _, language, text in blocks if language == "sh")
        start = f"-- kfp-sagemaker {name}"
        assert start in text
        pages.shell(text.replace(start, f"-- {in_a_pod(name, tmp_path, text)}"), tmp_path)
    assert "<svg" in (tmp_path / "check_drift-report").read_text()


@pytest.mark.parametrize("strategy", ["sobol", "cmaes", "tpe", "bayes"])
def test_each_strategy_that_has_libraries_of_its_own(strategy, local_service, tmp_path):
    study = {
        "strategy": strategy,
        "settings": {"startup_trials": 2} if strategy in ("tpe", "bayes") else {},
        "max_trials": 3,
        "parallel": 1,
        "objective": {"metric": "loss", "direction": "minimize"},
        "space": {name: {"type": "float", "low": 0, "high": 1} for name in "xy"},
    }
    job = steps.TRAIN | {
        "model_artifact_path": f"s3://{BUCKET}/out",
        "metric_definitions": {"loss": "loss=(.*)"},
    }
    line = [*shlex.split(in_a_pod("search", tmp_path)), *as_flags(**job, study=study)]
    subprocess.run(line, env=local_service.env, cwd=tmp_path, check=True)
    assert "<svg" in (tmp_path / "search-report").read_text()
