"""Each job has its own Python environment. Packages come from wheels made here, never from an index."""

import importlib.util
import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kfp_sagemaker.local.runtime.program import Host
from kfp_sagemaker.local.runtime.requirements import read_requirements
from support import steps
from support.frameworks import (
    PYTORCH,
    SKLEARN,
    deploy_model,
    outcome,
    run_processing,
    run_script,
    start_script,
    wheel,
)
from support.local import archive, channel, serving, unique, until
from support.service import BUCKET, ROLE, command

OFFLINE = {"Environment": {"PIP_NO_INDEX": "1"}}
REUSED = "from an earlier installation"


def needing(source, script="import extra; print(extra.VALUE)"):
    name, content = wheel("extra", source)
    return {"train.py": script, "requirements.txt": f"wheels/{name}\n", f"wheels/{name}": content}


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """Without a sandbox, nothing but the environment itself protects the user's."""
    with serving(tmp_path_factory.mktemp("bare"), KFP_SAGEMAKER_SANDBOX="none") as cloud:
        yield cloud


def test_every_python_command_is_the_jobs_own_and_sees_the_services_packages(cloud):
    script = "python -c 'import sys, yaml; print(sys.prefix)'; dirname $(which python3 pip pytest)"
    (prefix, *folders), _ = run_script(cloud, {"run.sh": script}, program="run.sh")
    assert prefix != sys.prefix
    assert folders == [f"{prefix}/bin"] * 3


@pytest.mark.slow
def test_jobs_that_start_together_install_once_and_none_can_spoil_the_next(cloud):
    script = "import extra, os; print(extra.VALUE); os.system('extra'); open(extra.__file__, 'w')"
    files = needing(f"VALUE = 7 # {unique('x')}\ndef main(): print('command')", script)
    names = [start_script(cloud, files, **OFFLINE) for _ in range(2)]
    results = [outcome(cloud, name) for name in names] + [run_script(cloud, files, **OFFLINE)]
    assert [printed for printed, _ in results] == [["7", "command"]] * 3
    assert sorted(REUSED in notes for _, notes in results) == [False, True, True]
    assert importlib.util.find_spec("extra") is None
    assert (
        "No module named 'extra'" in cloud.settled(start_script(cloud, {"train.py": script}))["FailureReason"]
    )


def isolated_script(cloud, files):
    """Starts a job whose code arrives as a channel, as an isolated one's must."""
    code = channel("code", cloud.upload({"code.tar.gz": archive(files)}))
    values = {"sagemaker_submit_directory": "/opt/ml/input/data/code/code.tar.gz"}
    return start_script(cloud, {}, values=values, InputDataConfig=[code], EnableNetworkIsolation=True)


def test_an_isolated_job_fails_on_a_requirement_even_if_the_service_has_it(cloud):
    name = isolated_script(cloud, {"train.py": "", "requirements.txt": "pyyaml"})
    assert "cannot download what requirements.txt names: pyyaml." in cloud.settled(name)["FailureReason"]


@pytest.mark.slow
def test_with_the_rule_skipped_an_isolated_job_takes_the_services_package(cloud, tmp_path):
    (tmp_path / "train.py").write_text("import yaml")
    (tmp_path / "requirements.txt").write_text("pyyaml")
    inputs = {"role": ROLE, "framework": "sklearn", "framework_version": "1.2-1", "entry_point": "train.py"}
    inputs |= {"source_dir": str(tmp_path), "model_artifact_path": f"s3://{BUCKET}/skipped"}
    finished = command("train", env=cloud.env, **inputs, skip_checks="requirements-isolation")
    name = json.loads(finished.stdout)["job_name"]
    assert cloud.settled(name)["TrainingJobStatus"] == "Completed"


@pytest.mark.parametrize(
    ("text", "missing"),
    [
        ("\ufeffsix==1.0 \\\r\n  --hash=sha256:0\r\n", ["six"]),
        ("w/my_own-1.0-py3-none-any.whl\nsix", ["six"]),
        ("--no-index\n-f w\nMy.Own>=1\nmy", ["my"]),
        ("-r more.txt", ["six"]),
        ("-c more.txt\nsix; python_version < '3'", []),
        ("git+https://me:secret@127.0.0.1/a.git\nb @ https://127.0.0.1/b.whl", ["a URL", "b"]),
    ],
)
def test_what_requirements_would_download(tmp_path, text, missing):
    (tmp_path / "w").mkdir()
    (tmp_path / "w/my_own-1.0-py3-none-any.whl").touch()
    (tmp_path / "more.txt").write_text("six")
    (file := tmp_path / "requirements.txt").write_bytes(text.encode())
    assert read_requirements(file, Host("algo-1", tmp_path, None), {}).to_download() == missing


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    root = tmp_path_factory.mktemp("host")
    (root / "code/my wheels").mkdir(parents=True)
    return Host("algo-1", root, None)


@given(
    line=st.sampled_from(
        [
            "my wheels/a.whl",
            "./my wheels/a.whl[extra] ; python_version > '3'",
            '--find-links "my wheels"',
            "-f my wheels",
            "--find-links=/opt/ml/code/my wheels",
            "a @ file:///opt/ml/code/my%20wheels/a.whl --hash=sha256:0",
            "${WHEELS}/a.whl",
            "-r more.txt",
        ]
    ),
    end=st.sampled_from(["", "\r\n", "  # why\n\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_a_changed_wheel_is_noticed_however_it_is_named(host, line, end, encoding):
    code = host.root / "code"
    (code / "requirements.txt").write_bytes((line + end).encode(encoding))
    (code / "more.txt").write_text("-r more.txt\nmy wheels/a.whl")
    digests = []
    for content in ("1", "2", "1"):
        (code / "my wheels/a.whl").write_text(content)
        digests.append(
            read_requirements(code / "requirements.txt", host, {"WHEELS": "my wheels"}).digest(host)
        )
    assert digests[0] == digests[2] != digests[1]


@pytest.mark.slow
def test_a_scripts_own_pip_changes_only_its_job(bare):
    script = (
        "set -e; pip install -q extra*.whl; python -m pip install -q --user other*.whl; other\n"
        "pip uninstall -qy pyyaml extra 2> /dev/null; python -c 'import yaml; import extra' 2>&1 | tail -1"
    )
    files = dict([wheel("extra", ""), wheel("other", "def main(): print('other')")]) | {"run.sh": script}
    printed, _ = run_script(bare, files, program="run.sh", **OFFLINE)
    assert printed[-2:] == ["other", "ModuleNotFoundError: No module named 'extra'"]
    later = "import importlib.util as u; print([bool(u.find_spec(n)) for n in ('yaml', 'other')])"
    assert run_script(bare, {"train.py": later})[0] == ["[True, False]"]
    assert importlib.util.find_spec("other") is None


@pytest.mark.slow
def test_a_changed_wheel_or_a_damaged_entry_is_installed_anew(bare):
    assert run_script(bare, needing("VALUE = 1"), **OFFLINE)[0] == ["1"]
    assert run_script(bare, needing("VALUE = 2"), **OFFLINE)[0] == ["2"]
    for module in bare.folder.glob("service/work/package-cache/**/extra.py"):
        module.write_text("VALUE = 'damaged'")
    printed, notes = run_script(bare, needing("VALUE = 2"), **OFFLINE)
    assert (printed, REUSED in notes) == (["2"], False)


@pytest.mark.slow
def test_a_requirement_outranks_the_services_version_even_under_isolation(cloud):
    name, content = wheel("six", "VALUE = 'own'", version="0.1")
    files = {"train.py": "import six; print(six.VALUE)", "requirements.txt": "-f .\nsix==0.1", name: content}
    assert outcome(cloud, isolated_script(cloud, files))[0] == ["own"]


@pytest.mark.slow
def test_a_failed_installation_fails_the_job(cloud):
    name = start_script(cloud, {"train.py": "print('ran')", "requirements.txt": "absent"}, **OFFLINE)
    assert "No matching distribution found for absent" in cloud.settled(name)["FailureReason"]
    assert "ran" not in cloud.lines(name)


@pytest.mark.slow
def test_a_job_can_be_stopped_while_it_installs(cloud):
    files = {
        "train.py": "",
        "requirements.txt": "./slow",
        "slow/pyproject.toml": "[build-system]\nrequires = []\nbuild-backend = 'b'\nbackend-path = ['.']",
        "slow/b.py": "import time; time.sleep(600)",
    }
    name = start_script(cloud, files, **OFFLINE)
    until(lambda: any("pip:" in line for line in cloud.lines(name)))
    cloud.sagemaker.stop_training_job(TrainingJobName=name)
    assert cloud.settled(name)["TrainingJobStatus"] == "Stopped"


@pytest.mark.slow
def test_a_package_is_installed_and_run_as_a_module(cloud):
    files = {
        "setup.py": "from setuptools import setup; setup(name='p', packages=['p'], package_dir={'': 'src'})",
        "src/p/__init__.py": "VALUE = 3",
        "src/p/fit.py": "from . import VALUE; print(VALUE)",
    }
    assert run_script(cloud, files, program="p.fit", **OFFLINE)[0] == ["3"]


@pytest.mark.slow
def test_a_server_gets_its_requirements(cloud):
    handlers = "import extra\ndef model_fn(d): pass\ndef transform_fn(m, b, t, a): return extra.VALUE"
    files = {f"code/{name}": text for name, text in needing("VALUE = 'served'").items()}
    name = deploy_model(cloud, files | {"code/inference.py": handlers}, PYTORCH, PIP_NO_INDEX="1")
    assert cloud.invoke(name) == "served"


@pytest.mark.slow
@pytest.mark.parametrize(("service", "image"), [("cloud", "probe"), ("bare", SKLEARN)])
def test_a_processing_archive_is_prepared_and_runs_even_if_its_image_is_mapped(request, service, image):
    script = "import extra, os; print(extra.VALUE, os.listdir('/opt/ml/processing'))"
    files = {"sourcedir.tar.gz": archive(needing("VALUE = 5", script))}
    bootstrap = 'cd "${0%/*}" && tar xzf "$0" && exec "$@"'
    words = [
        "/bin/bash",
        "-c",
        bootstrap,
        "/opt/ml/processing/input/code/sourcedir.tar.gz",
        "python3",
        "train.py",
    ]
    assert run_processing(request.getfixturevalue(service), files, words, image)[0] == ["5 ['input']"]


def test_the_pip_in_a_steps_own_entrypoint_does_not_run_after_the_services(cloud, tmp_path):
    files = {"train.py": "import os; print(os.environ['OMP_WAIT_POLICY'])", "requirements.txt": "# none"}
    files["pip.py"] = "print('pip ran')"  # The entrypoint would run this in place of pip.
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    sent = steps.request("process", **steps.PROCESS, source_dir=str(tmp_path), entry_point="train.py")
    words = sent["AppSpecification"]["ContainerEntrypoint"]
    assert "pip install" in words[2]
    assert run_processing(cloud, {"sourcedir.tar.gz": archive(files)}, words)[0] == ["passive"]
