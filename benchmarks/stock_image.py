"""How much longer a `train` step takes on the stock Python image than on the components image.

It downloads the locked wheels, or takes them from the folder that is its argument, and serves them on
loopback. Neither side runs in a container. The stock side starts with no bytecode, as that image does.
"""

import compileall
import copy
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from kfp import dsl
from measure import Figure, report

from kfp_sagemaker import components
from kfp_sagemaker.authoring.cluster.preparation import prepare_for_cluster
from kfp_sagemaker.bootstrap import libraries
from kfp_sagemaker.local import attach
from kfp_sagemaker.operations import load_operation

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import steps, stock_pods
from support.service import BUCKET, REPOSITORY

TURNS = int(os.environ.get("TURNS", "5"))
JOB = steps.TRAIN | {"model_artifact_path": f"s3://{BUCKET}/out", "metric_definitions": {"loss": "loss=(.*)"}}


@dsl.pipeline
def pipeline() -> None:
    components.train(**JOB)


def download(folder: Path) -> Path:
    pins = libraries.pins([*libraries.BOTOCORE, *libraries.for_step(load_operation("train").libraries)])
    subprocess.run(
        [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", folder, *pins], check=True
    )
    return folder


def seconds_of(line: list[str], env: dict[str, str]) -> tuple[float, float]:
    """On the clock, and of the processors."""

    def now() -> tuple[float, float]:
        return time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = now()
    step = subprocess.run(line, env=env, capture_output=True, text=True)
    if step.returncode:
        sys.exit(step.stderr)
    return now()[0] - before[0], now()[1] - before[1]


def measure(root: Path, variables: dict[str, str], index_url: str) -> list[Figure]:
    with mock.patch.dict(os.environ, variables):
        prepare_for_cluster(stock := copy.deepcopy(pipeline.pipeline_spec), {}).send()
    python, temporary = stock_pods.python_with_only_pip(root / "stock"), root / "tmp"
    env = stock_pods.pod_environment(variables, index_url, temporary)
    sides = (
        (pipeline.pipeline_spec, sys.executable, {}),
        (stock, python, {"PYTHONPYCACHEPREFIX": str(temporary / "bytecode")}),
    )
    times: tuple[list[tuple[float, float]], ...] = [], []
    for turn in range(TURNS):
        for side, (spec, interpreter, more) in enumerate(sides):
            shutil.rmtree(temporary, ignore_errors=True)
            temporary.mkdir()
            line = stock_pods.pod_command(spec, "train", interpreter, temporary, run_key=f"{turn}-{side}")
            times[side].append(seconds_of(line, env | more))
    (built, built_cpu), (ours, our_cpu) = (map(statistics.median, zip(*each, strict=True)) for each in times)
    used = sum(path.stat().st_size for path in temporary.rglob("*") if path.is_file())
    return [
        Figure(
            "`train` with a job that ends at once, and its report",
            f"{ours:.1f} s against {built:.1f} s, which is {ours - built:.1f} s more",
            "at most 15 s more",
            ours - built <= 15,
        ),
        Figure("its processor time", f"{our_cpu:.1f} s against {built_cpu:.1f} s"),
        Figure("what it leaves in /tmp", f"{used / 1e6:.0f} MB"),
    ]


def main() -> None:
    if os.environ.get("KFP_SAGEMAKER_IMAGE"):
        sys.exit("Unset KFP_SAGEMAKER_IMAGE, or no step runs on the stock image.")
    compileall.compile_dir(REPOSITORY / "src", quiet=1)  # As the components image has it.
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        wheels = Path(sys.argv[1]) if sys.argv[1:] else download(root / "wheels")
        (root / "images.yaml").write_text(json.dumps(steps.IMAGES))
        index = stock_pods.Index(stock_pods.downloaded_wheels(wheels))
        with attach(root / "state", root / "images.yaml") as variables, stock_pods.serving(index) as url:
            figures = measure(root, variables, url)
    report("The stock image", figures)


if __name__ == "__main__":
    main()
