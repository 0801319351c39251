"""How the two images read their settings, and what they log when they cannot start."""

import pytest

from kfp_sagemaker.aws.language_images import is_crash
from kfp_sagemaker.local.frameworks.language import __main__ as server
from kfp_sagemaker.local.frameworks.language import lmi_settings, vllm_settings, weights
from kfp_sagemaker.local.frameworks.language.engine import Engine
from kfp_sagemaker.local.frameworks.language.java_properties import read_properties
from support.language_models import LMI, VLLM, ScriptedModel

pytestmark = pytest.mark.usefixtures("model_folder")
HUB = {"HF_MODEL_ID": "org/name"}


def test_vllm_takes_its_own_variable_then_the_folder_then_the_hub(model_folder):
    assert vllm_settings.read_settings(VLLM, HUB).model == "org/name"
    (model_folder / "config.json").touch()
    assert vllm_settings.read_settings(VLLM, HUB).model == "/opt/ml/model"
    assert vllm_settings.read_settings(VLLM, HUB | {"SM_VLLM_MODEL": "own"}).model == "own"


def test_vllms_variables_become_flags_and_outrank_its_file(model_folder, capsys):
    (model_folder / "vllm.yaml").write_text("max-loras: 3\nseed: 1\ntrust-remote-code: true")
    variables = {
        "CONFIG": "/opt/ml/model/vllm.yaml",
        "SEED": "2",
        "ENABLE_LORA": "False",
        "MAX_MODEL_LEN": "2K",
    }
    variables |= {"SERVED_MODEL_NAME": '["a", "b"]', "QUANTIZATION": "awq", "API_KEY": "hidden"}
    found = vllm_settings.read_settings(VLLM, {f"SM_VLLM_{name}": value for name, value in variables.items()})
    assert (found.max_loras, found.seed, found.trust_remote_code, found.enable_lora) == (3, 2, True, False)
    assert (found.max_model_len, found.served_model_name) == (2048, ["a", "b"])
    assert capsys.readouterr().err.endswith("no effect here: --api-key, --quantization.\n")


def test_a_flag_that_another_version_may_have_is_only_named(capsys):
    assert vllm_settings.read_settings(VLLM.replace("0.30", "0.13"), HUB | {"SM_VLLM_SWAP_SPACE": "4"}).model
    assert "vLLM 0.30 refuses --swap-space" in capsys.readouterr().err


def test_lmis_file_outranks_its_variables(model_folder, capsys):
    text = "engine=Python\r\noption.max_model_len = 64\r\noption.dtype=bf16\r\noption.typo=1\r\nminWorkers=2"
    (model_folder / "serving.properties").write_text(text)
    variables = {"OPTION_MAX_MODEL_LEN": "32", "OPTION_ENABLE_LORA": "TRUE", "TENSOR_PARALLEL_DEGREE": "max"}
    found = lmi_settings.read_settings(LMI, variables).engine
    assert (found.model, found.max_model_len, found.enable_lora, found.max_loras) == (
        "/opt/ml/model",
        64,
        True,
        4,
    )
    log = capsys.readouterr().err
    assert all(name in log for name in ("minWorkers", "option.typo", "--dtype"))


def test_properties_are_read_as_java_does(tmp_path):
    (file := tmp_path / "a").write_text(
        '# no\n! no\n  a : "1" # too\nb 2\nc=3,\\\n   4\nd\\=e=\\u00e9\\\\\nf\ng=\\'
    )
    assert read_properties(file) == {"a": '"1" # too', "b": "2", "c": "3,4", "d=e": "é\\", "f": "", "g": ""}


@pytest.mark.parametrize(
    ("image", "variables", "script", "cause"),
    [
        (VLLM, {"HF_MODEL_ID": ""}, "", "No model specified"),
        (
            VLLM,
            {"SM_VLLM_MAX_LENGTH": "secret"},
            "",
            "api_server.py: error: unrecognized arguments: --max-length",
        ),
        (VLLM, {"SM_VLLM_MAX_LORA_RANK": "24"}, "", "--max-lora-rank: invalid choice"),
        (VLLM, {"SM_VLLM_DTYPE": "bf16"}, "", "--dtype: invalid choice"),
        (VLLM, {"SM_VLLM_GPU_MEMORY_UTILIZATION": "90"}, "", "invalid fraction"),
        (VLLM, {"SM_VLLM_MAX_MODEL_LEN": "2m"}, "", "greater than the derived max_model_len"),
        (VLLM, {"SM_VLLM_TENSOR_PARALLEL_SIZE": "3"}, "", "must be divisible by tensor parallel size"),
        (VLLM, {"SM_VLLM_PORT": "8000"}, "", "only the port 8080"),
        (VLLM, {"SM_VLLM_RUNNER": "pooling"}, "", "does not implement --runner"),
        (VLLM, {}, "def custom_sagemaker_invocation_handler(): ...", "does not implement"),
        (LMI, {"OPTION_ENABLE_LORA": "true", "OPTION_MAX_CPU_LORAS": "2"}, "", "must be >= max_loras (4)"),
        (LMI, {"OPTION_TASK": "text-embedding"}, "", "does not implement option.task"),
        (LMI, {"HF_MODEL_ID": "/opt/ml/nothing"}, "", "There is no folder"),
        (LMI, {"HF_MODEL_ID": "s3://b/k", weights.ISOLATION_VARIABLE: "1"}, "", "Under network isolation"),
        (VLLM, {"CUSTOM_SCRIPT_FILENAME": "model.py"}, "from other import *", "does not implement"),
        (LMI, {}, "from other import handle", "does not implement"),
        (LMI, {}, "def handle(inputs): ...", "does not implement"),
    ],
)
def test_a_server_that_cannot_start_logs_a_crash(
    model_folder, monkeypatch, capsys, image, variables, script, cause
):
    if script:
        (model_folder / "model.py").write_text(script)
    for name, value in (
        HUB | variables | {"KFP_SAGEMAKER_IMAGE": image, "SAGEMAKER_BIND_TO_PORT": "0"}
    ).items():
        monkeypatch.setenv(name, value)

    def engine(settings):
        Engine(ScriptedModel(), settings)
        pytest.fail("It would have started.")

    monkeypatch.setattr(server, "_engine", engine)
    with pytest.raises(SystemExit):
        server._main()
    log = capsys.readouterr().out
    assert (is_crash(log.splitlines()[-1]), cause in log, "secret" in log) == (True, True, False), log
    assert cause in (model_folder.parent / "output" / "failure").read_text()
