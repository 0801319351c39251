"""An image's digest changes exactly when what would run for it does."""

import os
from unittest import mock

import pytest

from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.aws.image_digests import UnknownDigestError, image_digest, images_in
from kfp_sagemaker.local.image_maps import MappedImage
from kfp_sagemaker.local.runtime.program_files import program_states
from support.frameworks import SKLEARN
from support.local import serving

PROJECT = {
    "run.sh": '# pipeline.py starts this.\npython "$(dirname "$0")/src/train.py"',
    "src/train.py": '"""See pipeline.py."""\nimport lib.net\nfrom util import x\nopen("conf/a.yaml")',
    "src/util.py": "",
    "src/lib/__init__.py": "from . import layers",
    "src/lib/net.py": "",
    "src/lib/layers.py": "",
    "conf/a.yaml": "log: log",
    "pipeline.py": "",
    "log": "",
}


@pytest.mark.parametrize(
    ("command", "others"),
    [
        (["sh", "run.sh"], set()),
        (["python", "src/train.py"], {"run.sh"}),
        (["python", "-m", "src.train"], {"run.sh"}),
        (["sh", "-c", "cd . && python src/train.py train"], {"run.sh"}),
    ],
)
def test_a_program_is_what_its_command_leads_to(tmp_path, command, others):
    for name, text in PROJECT.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    found = program_states(MappedImage("i", command, str(tmp_path)))
    assert {os.path.relpath(path, tmp_path) for path in found} == PROJECT.keys() - others - {
        "pipeline.py",
        "log",
    }


@pytest.mark.slow
def test_the_service_answers_for_mapped_programs_and_stand_ins(tmp_path):
    mine, pinned = "123456789012.dkr.ecr.us-east-1.amazonaws.com/team/mine:1", f"sha256:{'a' * 64}"
    (tmp_path / "main.py").write_text("print(1)")
    with (
        serving(tmp_path, {"team/mine": ["python", "main.py"]}) as cloud,
        mock.patch.dict(os.environ, cloud.env),
    ):
        names = [mine, "team/mine", f"{mine}@{pinned}", SKLEARN]
        before = [image_digest(Aws(), name) for name in names]
        assert before == [image_digest(Aws(), name) for name in names]
        (tmp_path / "main.py").write_text("print(2)")
        same = [image_digest(Aws(), name) == digest for name, digest in zip(names, before, strict=True)]
        assert same == [False, False, False, True]

        cloud.command("fault", "denied", match="BatchGetImage", times=2)
        assert image_digest(Aws(), f"{mine}@{pinned}") == pinned
        with pytest.raises(UnknownDigestError, match="AccessDenied"):
            image_digest(Aws(), mine)


def test_a_variable_is_no_image():
    request = {"Containers": [{"Image": "a", "Environment": {"Image": "cat.png"}}], "App": {"ImageUri": "b"}}
    assert list(images_in(request)) == ["a", "b"]
