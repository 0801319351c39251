"""How each image finds a script, and calls its handlers."""

import io
import json
import tarfile
from types import ModuleType

import pytest

from kfp_sagemaker.local.frameworks.images import framework_of, pytorch
from kfp_sagemaker.local.frameworks.images.framework import CSV, JSON, warn_once
from kfp_sagemaker.local.frameworks.model_server.served_script import ServedScript
from support.frameworks import HUGGING_FACE, PYTORCH, SKLEARN, XGBOOST, deploy_model, endpoint_log
from support.local import archive, refused

ECHO = "def model_fn(d): pass\ndef predict_fn(data, model): return data\n"
IN_MODEL = {"SAGEMAKER_PROGRAM": "s.py", "SAGEMAKER_SUBMIT_DIRECTORY": "/opt/ml/model/code"}
RETURNS = "def model_fn(d): pass\ndef transform_fn(model, body, kind, accept): return {}\n"


@pytest.fixture
def serve(tmp_path):
    """The server's answer to one request, without its process."""
    warn_once.cache_clear()

    def answer(image, source, body="[1]", content_type=JSON, accept="*/*"):
        exec(source, vars(script := ModuleType("serve")))
        served = ServedScript(framework_of(image), script, str(tmp_path))
        reply = served.invoke(body.encode(), {"Content-Type": content_type, "Accept": accept})
        return reply.status, reply.content_type, reply.body.decode()

    return answer


@pytest.fixture
def no_torch(monkeypatch):
    monkeypatch.setattr(pytorch, "find_spec", lambda name: None)


def test_inference_py_is_the_default_and_its_handlers_get_the_context(cloud):
    script = (
        "def model_fn(folder, context): return open('w').read() + open('code/labels').read()\n"
        "def input_fn(body, kind, context=None):\n"
        "    return context.get_request_header(0, 'X-Amzn-SageMaker-Custom-Attributes')\n"
        "def predict_fn(data, model): return model + data\n"
        "def output_fn(text, accept, ctx): return text + ctx.system_properties['model_dir'][-6:]\n"
    )
    name = deploy_model(cloud, {"w": "a", "code/labels": "b", "code/inference.py": script}, PYTORCH)
    assert cloud.invoke(name, CustomAttributes="c") == "abc/model"


@pytest.mark.parametrize("image", [PYTORCH, SKLEARN])
def test_a_server_does_not_work_in_the_codes_folder(cloud, image):
    files = {"code/labels": "", "code/s.py": "def model_fn(d): open('labels')"}
    name = deploy_model(cloud, files, image, **IN_MODEL)
    assert "No such file or directory: 'labels'" in cloud.describe("Endpoint", name)["FailureReason"]


@pytest.mark.parametrize(
    ("image", "program", "location", "cause"),
    [
        (PYTORCH, "other.py", "s3", "looks for other.py only in /opt/ml/model/code"),
        (PYTORCH, "src/s.py", "", "cannot find src/s.py"),
        (SKLEARN, "src/s.py", "/opt/ml/model/code", "cannot find src/s.py"),
        (SKLEARN, "s.py", "", "only through SAGEMAKER_SUBMIT_DIRECTORY"),
        ("tensorflow-inference:2.16", "s.py", "", "does not implement TensorFlow Serving"),
    ],
)
def test_code_that_aws_would_not_find_fails_the_endpoint(cloud, image, program, location, cause):
    if location == "s3":
        location = cloud.upload({"code.tar.gz": archive({program: ECHO})}) + "/code.tar.gz"
    files = {"code/s.py": ECHO, "code/src/s.py": ECHO}
    name = deploy_model(cloud, files, image, SAGEMAKER_PROGRAM=program, SAGEMAKER_SUBMIT_DIRECTORY=location)
    assert cause in cloud.describe("Endpoint", name)["FailureReason"]


def test_a_request_that_aws_fails_gets_the_cause_and_the_log_has_the_remedy(cloud):
    name = deploy_model(cloud, {"code/s.py": ECHO}, SKLEARN, **IN_MODEL)
    assert cloud.invoke(name, "1,2", ContentType=CSV) == "[1.0, 2.0]"
    with refused("ModelError", "'text/csv; charset=utf-8' needs an input_fn"):
        cloud.invoke(name, "1,2", ContentType="text/csv; charset=utf-8")
    assert "write just text/csv" in endpoint_log(cloud, name)


def test_the_context_goes_to_a_further_parameter_whatever_its_name(serve):
    source = "def model_fn(d): pass\ndef transform_fn(m, b, t, a, more=''): return type(more).__name__"
    assert serve(PYTORCH, source)[2] == "ServerContext"
    assert serve(SKLEARN, source)[2] == "str"


@pytest.mark.parametrize(
    ("image", "reason"),
    [
        (SKLEARN, "SAGEMAKER_PROGRAM names none"),
        (PYTORCH, "0 .pt or .pth files"),
        (HUGGING_FACE, "no config.json"),
    ],
)
def test_a_model_that_needs_a_script_says_so(cloud, image, reason):
    assert reason in cloud.describe("Endpoint", deploy_model(cloud, {"w": ""}, image))["FailureReason"]


def test_a_link_in_the_model_fails_the_endpoint(cloud, tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/inference.py").write_text(RETURNS.format("'ran'"))
    (tmp_path / "latest").symlink_to("code")
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as tar:
        tar.add(tmp_path, ".")
    uri = f"{cloud.upload({'m.tar.gz': packed.getvalue()})}/m.tar.gz"
    name = cloud.deploy(cloud.model({"Image": PYTORCH, "ModelDataUrl": uri}))
    assert "'./latest' is a symbolic link" in cloud.describe("Endpoint", name)["FailureReason"]


def test_a_script_answers_with_the_toolkits_response(cloud):
    script = "from sagemaker_containers.beta.framework import encoders, worker\n" + RETURNS.format(
        "worker.Response(encoders.encode([[1, 'a,b']], accept), accept, mimetype=accept)"
    )
    name = deploy_model(cloud, {"code/s.py": script}, SKLEARN, **IN_MODEL)
    assert cloud.invoke(name, Accept=CSV) == '1,"a,b"\n'


@pytest.mark.parametrize(
    ("image", "result", "expected"),
    [
        (SKLEARN, "{'a': 1}", (200, JSON, '{"a":1}\n')),
        (SKLEARN, "'1'", (200, "text/html; charset=utf-8", "1")),
        (XGBOOST, "['1', '2'], 'text/csv'", (200, "text/csv; charset=utf-8", "12")),
        (PYTORCH, "[1]", (200, JSON, "[\n  1\n]")),
        (PYTORCH, "b'1', 'image/png'", (200, "image/png", "1")),
        (HUGGING_FACE, "'1', 'a/b'", (200, JSON, '[\n  "1",\n  "a/b"\n]')),
        (HUGGING_FACE, "1 / 0", (400, "text/plain", "ZeroDivisionError: division by zero")),
        ("none", "'1'", (200, JSON, "1")),
    ],
)
def test_what_a_handler_may_return(serve, image, result, expected):
    assert serve(image, RETURNS.format(result)) == expected


@pytest.mark.parametrize(
    ("image", "request_", "expected"),
    [
        (SKLEARN, ('"1",2\r\n3,4', CSV, CSV), "1.0,2.0\n3.0,4.0\n"),
        (SKLEARN, ("[1]", JSON, "*/*"), "[1.0]"),
        (PYTORCH, ("1,2\n3,4", CSV, "a/b, text/csv"), "1.0,2.0\n3.0,4.0\n"),
        (HUGGING_FACE, ('{"inputs": "é"}', JSON, "*/*"), '{"inputs":"é"}'),
        (HUGGING_FACE, ("inputs\na\nb", CSV, JSON), '{"inputs":["a","b"]}'),
    ],
)
def test_default_formats(serve, no_torch, image, request_, expected):
    assert serve(image, ECHO, *request_)[::2] == (200, expected)


def test_hugging_face_passes_inputs_and_parameters_to_the_pipeline(serve):
    source = "def model_fn(d): return lambda text, top_k: [{'label': text, 'score': top_k}]"
    body = json.dumps({"inputs": "a", "parameters": {"top_k": 2}})
    assert serve(HUGGING_FACE, source, body, accept=CSV) == (200, CSV, "label,score\r\na,2\r\n")


@pytest.mark.parametrize(
    ("image", "body", "cause"),
    [
        (SKLEARN, "\ufeff1,2", "starts with a byte order mark"),
        (SKLEARN, "1,2\n\n3,4", "Row 2 of the CSV has 0 values"),
        (PYTORCH, '"1",2', "quoted values"),
        ("none", "\ufeff1,2", "starts with a byte order mark"),
        ("none", "1,2\n#3,4", "has a #"),
        ("none", "1,2\n\n3,4", "blank row"),
        ("none", "1 2", "another delimiter"),
    ],
)
def test_a_csv_request_that_cannot_be_read_fails_with_its_cause(serve, no_torch, image, body, cause):
    status, _, message = serve(image, ECHO, body, CSV)
    assert status == 500
    assert cause in message


def test_what_pytorchs_reader_passes_over_is_named(serve, no_torch, capsys):
    assert serve(PYTORCH, ECHO, "1,2\n#3,4", CSV)[2] == "[1.0, 2.0]"
    assert "the rest of that line is not read" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ("def input_fn(b, t): pass", "transform_fn beside input_fn"),
        ("def model_fn(d, a=1, b=2): pass", "3 parameters"),
    ],
)
def test_handlers_that_aws_refuses(serve, more, cause):
    source = RETURNS.format("'ran'") + more
    with pytest.raises(SystemExit, match=cause):
        serve(PYTORCH, source)


def test_the_inference_toolkits_errors_keep_their_status(serve):
    source = "from sagemaker_inference.errors import GenericInferenceToolkitError as E\n"
    assert serve(PYTORCH, source + ECHO + "def input_fn(b, t): raise E(422)")[0] == 422


@pytest.mark.slow
def test_xgboost_predicts_on_a_dmatrix(serve):
    pytest.importorskip("xgboost")
    source = "import xgboost as x\ndef model_fn(d): return x.train({}, x.DMatrix([[1, 2]], [3]), 1)"
    assert serve(XGBOOST, source, "1,2\n,4", CSV, CSV)[::2] == (200, "3.0\n3.0\n")
    assert serve(XGBOOST, source, "0:1 1:2", "text/libsvm")[::2] == (200, "[3.0]")
    assert serve(XGBOOST, source, "[[1, 2]]")[0] == 500
    assert "ends with a newline" in serve(XGBOOST, source, "1,2\n", CSV)[2]


@pytest.mark.slow
def test_pytorch_serves_torchscript_without_a_script(cloud, tmp_path):
    torch = pytest.importorskip("torch")
    torch.jit.script(torch.nn.Sequential(torch.nn.ReLU(), torch.nn.Dropout())).save(tmp_path / "net.pth")
    name = deploy_model(cloud, {"net.pth": (tmp_path / "net.pth").read_bytes()}, PYTORCH)
    assert cloud.invoke(name, "[[-1, 2]]", ContentType=JSON) == "[[0.0, 2.0]]"


def test_pytorch_also_finds_its_script_through_pythonpath(cloud):
    variables = {"SAGEMAKER_PROGRAM": "s.py", "PYTHONPATH": "/opt/ml/model/other"}
    name = deploy_model(cloud, {"other/s.py": RETURNS.format("'found'")}, PYTORCH, **variables)
    assert cloud.invoke(name) == "found"
