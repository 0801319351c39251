"""`model` and `register_model` with language models, folders of weights, and folders of archives."""

import io
import json
import tarfile

import pytest

from kfp_sagemaker.aws.language_images import LanguageServer
from kfp_sagemaker.aws.resources import model_contents
from kfp_sagemaker.aws.resources.kinds import MODEL
from kfp_sagemaker.core.errors import InputError
from support.local import archive
from support.service import ROLE
from support.simulated import World
from support.steps import KEYS, needs_image_tables, request, requests, run

AWS = "763104351884.dkr.ecr.us-east-1.amazonaws.com"
VLLM = f"{AWS}/vllm:0.30.0-gpu-py312-cu130-ubuntu24.04-sagemaker"
LMI = f"{AWS}/djl-inference:0.36.0-lmi27.0.0-cu130"
PYTORCH = f"{AWS}/pytorch-inference:2.6-cpu-py312"
TENSORFLOW = f"{AWS}/tensorflow-inference:2.18-cpu"
SKLEARN = "683313688378.dkr.ecr.us-east-1.amazonaws.com/sagemaker-scikit-learn:1.2-1-cpu-py3"
FOLDER = "s3://b/base/"
BESIDE = "/opt/ml/additional-model-data-sources/code"
WEIGHTS = {"config.json": '{"num_attention_heads": 9}', "model.safetensors": "w", "tokenizer.json": "{}"}
HOOK = "async def custom_sagemaker_invocation_handler(request): ..."
IMPORTED_HOOK = "from hooks import custom_sagemaker_invocation_handler"
VLLM_ADAPTERS = {
    "SM_VLLM_ENABLE_LORA": "true",
    "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "true",
    "SM_VLLM_MAX_LORA_RANK": "64",
    "SM_VLLM_MAX_LORAS": "4",
    "SM_VLLM_MAX_CPU_LORAS": "8",
}


def drafted(**inputs):
    usual = {"role": ROLE, "model_artifact_url": FOLDER} | ({} if "framework" in inputs else {"image": VLLM})
    return request("model", **usual | inputs)["PrimaryContainer"]


def world_with(files):
    world = World()
    for name, content in files.items():
        world.objects["b", f"base/{name}"] = content if isinstance(content, bytes) else content.encode()
    return world


def created(world, **inputs):
    usual = {"role": ROLE, "image": VLLM, "model_artifact_url": FOLDER}
    name = run("model", world.connect(), **usual | inputs)["model_name"]
    return world.hosted(MODEL)[name]["PrimaryContainer"]


def written(world, uri):
    start = uri.removeprefix("s3://b/")
    return {
        key.removeprefix(start): body for (_, key), body in world.objects.items() if key.startswith(start)
    }


def names_in(content):
    with tarfile.open(fileobj=io.BytesIO(content)) as tar:
        return sorted(tar.getnames())


@pytest.fixture
def code(tmp_path):
    def write(**files):
        for name, text in files.items():
            (tmp_path / ("requirements.txt" if name == "requirements" else f"{name}.py")).write_text(text)
        return {"source_dir": str(tmp_path), "entry_point": f"{next(iter(files))}.py"}

    return write


@needs_image_tables
@pytest.mark.parametrize("url", [FOLDER, FOLDER[:-1]])
def test_vllm_needs_only_a_version_and_a_folder(url):
    source = {"S3Uri": FOLDER, "S3DataType": "S3Prefix", "CompressionType": "None"}
    inputs = {"framework": "vllm", "framework_version": "0.30", "model_artifact_url": url}
    assert drafted(**inputs) == {
        "Image": VLLM,
        "Environment": {"SM_VLLM_MODEL": "/opt/ml/model", **VLLM_ADAPTERS},
        "ModelDataSource": {"S3DataSource": source},
    }
    version = requests("register_model", group="chat", **inputs)["CreateModelPackage"]
    assert version["InferenceSpecification"]["Containers"] == [drafted(**inputs)]


@needs_image_tables
@pytest.mark.parametrize(("name", "version"), [("lmi", "0.36"), ("djl-lmi", "0.36.0"), ("LMI", "v27")])
def test_lmi_goes_by_several_names(name, version):
    container = drafted(framework=name, framework_version=version)
    assert (container["Image"], container["Environment"]["HF_MODEL_ID"]) == (LMI, "/opt/ml/model")
    assert LanguageServer.of(container).max_adapter_rank == 64


@needs_image_tables
def test_a_wrong_version_lists_the_right_ones():
    with pytest.raises(InputError, match=r"no vllm '0\.3'\. It has .*0\.30\.0"):
        drafted(framework="vllm", framework_version="0.3")


@pytest.mark.parametrize(
    ("inputs", "gpus", "rank"),
    [
        ({"instance_type": "ml.g5.48xlarge,ml.g5.12xlarge"}, 4, 64),
        ({"instance_type": "ml.g5.12xlarge", "accelerators": 2, "max_adapter_rank": 100}, 2, 128),
        ({"instance_type": "ml.g5.12xlarge", "environment": {"SM_VLLM_TENSOR_PARALLEL_SIZE": "2"}}, 2, 64),
        ({"environment": {"SM_VLLM_MAX_LORA_RANK": "8"}}, 1, 8),
        ({"environment": {"SM_VLLM_ENABLE_LORA": "false"}}, 1, None),
        (
            {"request_overrides": {"PrimaryContainer": {"Environment": {"SM_VLLM_ENABLE_LORA": None}}}},
            1,
            None,
        ),
        ({"image": LMI, "instance_type": "ml.g5.12xlarge", "adapters": False}, None, None),
        ({"image": LMI, "accelerators": 2}, 2, 64),
    ],
)
def test_the_gpus_and_adapters_follow_the_inputs_and_the_users_variables(inputs, gpus, rank):
    server = LanguageServer.of(drafted(**inputs))
    assert (server.gpus, server.max_adapter_rank if server.serves_adapters else None) == (gpus, rank)


def test_vllm_keeps_no_fewer_adapters_in_memory_than_on_the_gpu():
    assert drafted(environment={"SM_VLLM_MAX_LORAS": "30"})["Environment"]["SM_VLLM_MAX_CPU_LORAS"] == "30"
    assert drafted(environment={"SM_VLLM_MAX_CPU_LORAS": "2"})["Environment"]["SM_VLLM_MAX_LORAS"] == "2"


def test_what_an_image_needs_changes_no_name_but_a_choice_does():
    def name(**inputs):
        return request("model", role=ROLE, image=VLLM, model_artifact_url=FOLDER, **KEYS, **inputs)[
            "ModelName"
        ]

    assert name() == "model-dvnhdbu5jpej"
    assert len({name(), name(adapters=False), name(accelerators=2), name(max_adapter_rank=8)}) == 4


def test_a_named_model_that_lacks_our_variables_is_still_adopted():
    world = world_with(WEIGHTS)
    earlier = request("model", role=ROLE, image=VLLM, model_artifact_url=FOLDER, model_name="m")
    del earlier["PrimaryContainer"]["Environment"]
    world.connect().call("sagemaker", "CreateModel", **earlier)
    assert "Environment" not in created(world, model_name="m")


HUB = {"model_artifact_url": "", "environment": {"HF_MODEL_ID": "org/model"}}


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"model_artifact_url": ""}, "^model_artifact_url: vLLM needs weights"),
        (HUB, "^network_isolation: .* cannot download HF_MODEL_ID"),
        (HUB | {"image": LMI}, "^network_isolation: .* cannot download HF_MODEL_ID"),
        ({"environment": {"SM_VLLM_MODEL": "s3://b/m"}}, "^network_isolation: .* download SM_VLLM_MODEL"),
        ({"instance_type": "ml.m5.large"}, "^instance_type: the model needs 1 GPU, and this type has 0"),
        ({"accelerators": 2, "instance_type": "ml.g5.xlarge"}, "needs 2 GPUs, and this type has 1"),
        ({"accelerators": 2, "environment": {"SM_VLLM_TENSOR_PARALLEL_SIZE": "4"}}, "^accelerators: "),
        ({"adapters": False, "environment": {"SM_VLLM_ENABLE_LORA": "true"}}, "^adapters: environment sets"),
        ({"accelerators": 8, "instance_type": "ml.p5.48xlarge,ml.g5.12xlarge"}, "needs 8 GPUs, .* has 4"),
        ({"image": PYTORCH, "max_adapter_rank": 8}, "^max_adapter_rank: only AWS's vLLM and LMI"),
        ({"multi_model": True}, "^multi_model: this image serves one language model"),
        ({"multi_model": True, "image": SKLEARN}, "^multi_model: .* needs one script for all"),
        (
            {"multi_model": True, "image": PYTORCH, "model_artifact_url": "s3://b/m.tar.gz"},
            "needs the folder",
        ),
        ({"multi_model": True, "image": PYTORCH, "model_compression": "None"}, "^model_compression: "),
        (
            {"multi_model": True, "image": "", "model_artifact_url": "", "model_package": "p"},
            "^multi_model: ",
        ),
    ],
)
def test_inputs_that_cannot_work(inputs, message):
    with pytest.raises(InputError, match=message):
        drafted(**inputs)


def test_weights_may_come_from_the_hub_without_isolation():
    assert drafted(**HUB, network_isolation=False)["Environment"]["SM_VLLM_MODEL"] == "org/model"


def nested(folder):
    return {f"{folder}/{name}": text for name, text in WEIGHTS.items()}


SHARDS = json.dumps({"weight_map": {"a": "model-1.safetensors", "b": "model-2.safetensors"}})
UNFIT = [
    (nested("merged"), {}, "no config.json at its top.*merged/"),
    ({"adapter_config.json": "{}", "adapter_model.safetensors": "w"}, {}, "this to deploy_adapter"),
    ({"config.json": "{}", "training_args.bin": ""}, {}, "has no weights at its top"),
    (WEIGHTS | {"config.json": "\ufeff{}"}, {}, "not JSON in plain UTF-8"),
    (WEIGHTS | {"model.safetensors": "version https://git-lfs.github.com/spec/v1"}, {}, "git lfs pull"),
    (WEIGHTS | {"model.safetensors.index.json": SHARDS, "model-1.safetensors": "w"}, {}, "lacks 'model-2"),
    (WEIGHTS, {"accelerators": 4}, "9 attention heads .* such as 3"),
    (WEIGHTS, {"environment": {"SM_VLLM_MODEL": "/opt/ml/model/merged"}}, "merged/.* has no config.json"),
    (WEIGHTS | {"requirements.txt": "einops"}, {}, "^network_isolation: .* download 'einops'"),
    ({"serving.properties": "a=b\roption.model_id = org/m\r\n"}, {"image": LMI}, "cannot download 'org/m'"),
]


@pytest.mark.parametrize("is_packed", [False, True], ids=["folder", "archive"])
@pytest.mark.parametrize(("files", "inputs", "message"), UNFIT)
def test_weights_that_the_engine_cannot_load_create_nothing(files, inputs, message, is_packed):
    world = world_with({"m.tar.gz": archive(files)} if is_packed else files)
    with pytest.raises(InputError, match=message):
        created(world, model_artifact_url=FOLDER + ("m.tar.gz" if is_packed else ""), **inputs)
    assert not world.hosted(MODEL)


@pytest.mark.parametrize(
    ("files", "inputs"),
    [
        (nested("merged"), {"environment": {"HF_MODEL_ID": "/opt/ml/model/merged"}}),
        (nested("merged"), {"image": LMI}),
        ({"m.gguf": "w"}, {"environment": {"SM_VLLM_MODEL": "/opt/ml/model/m.gguf"}}),
        ({"params.json": "{}", "consolidated.safetensors": "w", "tekken.json": "{}"}, {}),
        (WEIGHTS | {"requirements.txt": "einops"}, {"network_isolation": False}),
        (WEIGHTS | {"requirements.txt": "einops"}, {"environment": {"STANDARD_AUTO_INSTALL_REQ": "false"}}),
        ({"odd.bin": "w"}, {"skip_checks": "model-data"}),
    ],
)
def test_weights_that_it_can_load(files, inputs, caplog):
    assert created(world_with(files), **inputs)["ModelDataSource"]["S3DataSource"]["S3Uri"] == FOLDER
    assert not caplog.text


def test_weights_that_the_step_cannot_see_pass(monkeypatch):
    world = world_with({"m.tar.gz": archive({"first.safetensors": "w" * 2000})})
    monkeypatch.setattr(model_contents, "_SEARCHED_BYTES", 1000)
    assert created(world, model_artifact_url=f"{FOLDER}m.tar.gz")
    world.fault = lambda operation: "denied" if "Object" in operation else None
    assert "ModelDataSource" in created(world, model_artifact_url="s3://b/closed")


@pytest.mark.parametrize("operation", ["model", "register_model"])
@pytest.mark.parametrize(
    ("files", "url", "message"),
    [
        ({}, FOLDER, "does not exist, or holds nothing"),
        ({"": ""}, FOLDER[:-1], "does not exist, or holds nothing"),
        ({"model.tar.gz": "", "output.tar.gz": ""}, FOLDER, "only archives.* Give s3://b/base/model.tar.gz"),
        ({"a/": "", "a/weights": "w"}, FOLDER, "ends in a slash.* Remove '?s3://b/base/a/"),
    ],
)
def test_folders_that_no_image_can_serve(operation, files, url, message):
    own = {"role": ROLE} if operation == "model" else {"group": "g"}
    with pytest.raises(InputError, match=f"^model_artifact_url: .*{message}"):
        run(operation, world_with(files).connect(), image=PYTORCH, model_artifact_url=url, **own)


def test_s3_tells_a_folder_from_an_archive_that_has_no_ending():
    world = world_with({"packed": archive({"weights": "w"})})
    assert created(world, image=PYTORCH, model_artifact_url=f"{FOLDER}packed")["ModelDataUrl"]
    assert created(world, image=PYTORCH, model_artifact_url=FOLDER[:-1])["ModelDataSource"]


MANY = {"image": SKLEARN, "multi_model": True}
SDK_ISOLATION = {"SchemaVersion": "1.0", "SageMaker": {"Model": {"EnableNetworkIsolation": True}}}
FORWARDER = "kfp_sagemaker_entry_point.py"


@pytest.mark.parametrize(
    ("image", "files", "variables"),
    [
        (SKLEARN, {"serve": ""}, {"SAGEMAKER_PROGRAM": "serve.py", "SAGEMAKER_SUBMIT_DIRECTORY": BESIDE}),
        (PYTORCH, {"serve": ""}, {"SAGEMAKER_PROGRAM": FORWARDER, "PYTHONPATH": BESIDE}),
        (VLLM, {"serve": HOOK}, {"SAGEMAKER_MODEL_PATH": BESIDE, "CUSTOM_SCRIPT_FILENAME": "serve.py"}),
        (VLLM, {"serve": IMPORTED_HOOK, "hooks": HOOK}, {"CUSTOM_SCRIPT_FILENAME": FORWARDER}),
    ],
)
def test_a_script_goes_beside_a_folder_which_is_never_copied(code, image, files, variables):
    world = world_with(WEIGHTS)
    container = created(world, image=image, **code(**files))
    assert container["Environment"].items() >= variables.items()
    assert container["ModelDataSource"]["S3DataSource"]["S3Uri"] == FOLDER
    (source,) = container["AdditionalModelDataSources"]
    beside = written(world, source["S3DataSource"]["S3Uri"])
    assert set(beside) == {f"{name}.py" for name in files} | ({FORWARDER} & set(variables.values()))
    assert (source["ChannelName"], len(world.objects)) == ("code", len(WEIGHTS) + len(beside))


def test_a_folder_with_a_script_keeps_its_generated_name():
    inputs = {"source_dir": "s3://b/code.tar.gz", "entry_point": "serve.py", "model_artifact_url": FOLDER}
    assert request("model", role=ROLE, image=PYTORCH, **inputs, **KEYS)["ModelName"] == "model-qeetlod6ei4k"


def test_a_script_does_not_hide_the_hubs_weights_from_vllm(code):
    inputs = HUB | code(serve=HOOK) | {"network_isolation": False, "staging_path": "s3://b/staged"}
    variables = drafted(**inputs)["Environment"]
    assert (variables["SM_VLLM_MODEL"], variables["SAGEMAKER_MODEL_PATH"]) == (
        "org/model",
        "/opt/ml/model/code",
    )


@pytest.mark.parametrize(
    ("inputs", "files", "message"),
    [
        ({}, {"serve": "def model_fn(folder): ..."}, "^entry_point: vLLM's image would ignore"),
        ({}, {"serve": HOOK, "requirements": "einops"}, "^network_isolation: .* 'einops'"),
        ({"image": f"{AWS}/vllm:server-sagemaker-cuda-v2.6"}, {"serve": HOOK}, "handlers are ignored"),
        ({}, {"serve": "", "hooks": HOOK}, "^entry_point: vLLM's image would ignore"),
        ({}, {"serve": f"import model_hosting_container_standards  # {HOOK}"}, "would ignore"),
        ({"image": LMI}, {"model": "def handle(x): ..."}, "^entry_point: .* lies beside the weights"),
        (MANY | {"network_isolation": True}, {"serve": ""}, "^network_isolation: with several models"),
        (
            MANY | {"defaults": {"CustomParameters": {"network_isolation": True}}},
            {"serve": ""},
            "with several models",
        ),
        (MANY | {"defaults": SDK_ISOLATION}, {"serve": ""}, "with several models"),
        ({"image": PYTORCH, "multi_model": True}, {"serve": "", "requirements": "a"}, "installs no require"),
    ],
)
def test_scripts_that_the_image_would_not_run(code, inputs, files, message):
    with pytest.raises(InputError, match=message):
        drafted(**inputs, **code(**files))


ARCHIVES = {"a.tar.gz": archive({"weights": "a"}), "eu/b.tar.gz": archive({"weights": "b"}), "notes.txt": ""}


def test_scikit_learn_downloads_one_script_for_all_models(code):
    world = world_with(ARCHIVES)
    inputs = MANY | code(serve="")
    container = created(world, model_artifact_url=FOLDER[:-1], **inputs)
    assert (container["Mode"], container["ModelDataUrl"]) == ("MultiModel", FOLDER)
    assert names_in(written(world, container["Environment"]["SAGEMAKER_SUBMIT_DIRECTORY"])[""]) == [
        "serve.py"
    ]
    assert [model["EnableNetworkIsolation"] for model in world.hosted(MODEL).values()] == [False]
    world.objects["b", "base/c.tar.gz"] = ARCHIVES["a.tar.gz"]
    assert created(world, **inputs) == container


def test_pytorch_gets_the_script_in_a_copy_of_each_archive(code):
    world = world_with(ARCHIVES)
    container = created(world, image=PYTORCH, multi_model=True, **code(serve=""))
    copies = {name: names_in(body) for name, body in written(world, container["ModelDataUrl"]).items()}
    assert copies == {name: ["code/serve.py", "weights"] for name in ("a.tar.gz", "eu/b.tar.gz")}
    assert container["Environment"] == {"SAGEMAKER_PROGRAM": "serve.py"}


def test_several_models_need_an_archive():
    with pytest.raises(InputError, match=r"holds no \.tar\.gz"):
        created(world_with(WEIGHTS), image=PYTORCH, multi_model=True)
