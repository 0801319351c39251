"""A simulated account with the endpoint `chat`, for inference components."""

import io
import json
import tarfile

from kfp_sagemaker.aws.resources.components import copy_counts
from kfp_sagemaker.aws.resources.kinds import ENDPOINT, ENDPOINT_CONFIG, MODEL
from kfp_sagemaker.aws.resources.model_files import files_of
from support.endpoints import hosting_world
from support.service import ROLE
from support.simulated import Behaviour
from support.steps import run

_REGISTRY = "763104351884.dkr.ecr.us-east-1.amazonaws.com"
VLLM = f"{_REGISTRY}/vllm:0.27.1-gpu-py312-cu130-ubuntu22.04-sagemaker"
LMI = f"{_REGISTRY}/djl-inference:0.36.0-lmi28.0.0-cu130"
WITH_ADAPTERS = {"SM_VLLM_ENABLE_LORA": "true", "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "true"}
BASE = {"endpoint_name": "chat", "name": "base", "instance_type": "ml.g5.xlarge"}
TO_ZERO = {"min": 0, "max": 4}
CRASH = Behaviour(
    30,
    failure="The container did not pass the ping health check.",
    lines=["torch.OutOfMemoryError: CUDA out of memory", "WARN exited: app (exit status 1)"] * 2,
)


def language_world(world=None):
    """Has the vLLM models `v1`, its twin `v1-again`, `v2` and `crash`, and the adapters `a` and `b` in S3."""
    world = world or hosting_world()
    world.serve = lambda model: CRASH if weights_of(model) == "crash" else Behaviour(10)
    for name, weights in {"v1": "v1", "v1-again": "v1", "v2": "v2", "crash": "crash"}.items():
        world.hosted(MODEL).pop(name, None)
        add_language_model(world, name, weights)
    for name in "ab":
        put_adapter(world, f"{name}.tar.gz", weights=name)
    return world


def add_language_model(world, name, weights="v1", variables=WITH_ADAPTERS, image=VLLM, **settings):
    world.objects.setdefault(("bucket", f"{weights}/model.safetensors"), weights.encode())
    source = {"S3Uri": f"s3://bucket/{weights}/", "S3DataType": "S3Prefix", "CompressionType": "None"}
    container = {"Image": image, "Environment": variables, "ModelDataSource": {"S3DataSource": source}}
    usual = {"PrimaryContainer": container, "ExecutionRoleArn": ROLE, "EnableNetworkIsolation": True}
    world.connect().call("sagemaker", "CreateModel", ModelName=name, **usual | settings)


def weights_of(model):
    return files_of(model.get("PrimaryContainer", {})).removeprefix("s3://bucket/").rstrip("/")


def adapter_files(weights="w", **config):
    text = json.dumps({"peft_type": "LORA", "r": 8} | config)
    return {"adapter_config.json": text.encode(), "adapter_model.safetensors": weights.encode()}


def put_adapter(world, key, files=None, **adapter):
    """Writes an archive or, for a key that ends in a slash, a folder."""
    files = adapter_files(**adapter) if files is None else files
    if key.endswith("/"):
        world.objects |= {("bucket", key + name): content for name, content in files.items()}
        return
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(f"./{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    world.objects["bucket", key] = packed.getvalue()


def deploy_base(world, model="v1", **inputs):
    return run("deploy_inference_component", world.connect(), **BASE | {"model_name": model} | inputs)


def deploy_adapter(world, key="a.tar.gz", **inputs):
    usual = {"name": "task", "base": "base", "adapter_url": f"s3://bucket/{key}"}
    return run("deploy_adapter", world.connect(), **usual | inputs)


def scale_to(world, copies, name="base"):
    """As autoscaling would, and to the end."""
    world.set_copies(name, copies)
    world.clock.sleep(100)
    assert copy_counts(world.component(name)) == (copies, copies)


def chat_config(world):
    return world.hosted(ENDPOINT_CONFIG)[world.hosted(ENDPOINT)["chat"]["EndpointConfigName"]]


def instance_range(world):
    scaling = chat_config(world)["ProductionVariants"][0]["ManagedInstanceScaling"]
    return scaling["MinInstanceCount"], scaling["MaxInstanceCount"]


def changes_in(world):
    """The calls that have created, updated or deleted something since the count was last cleared."""
    return {call for call in world.calls if call.startswith(("Create", "Update", "Delete"))} - {"DeleteTags"}


def raw_endpoint_world(world=None, **variant):
    """An endpoint for components that was made without our steps. The account has the model `one`."""
    world = world or hosting_world()
    usual = {"VariantName": "AllTraffic", "InstanceType": "ml.g5.xlarge", "InitialInstanceCount": 1}
    usual["ManagedInstanceScaling"] = {"Status": "ENABLED", "MinInstanceCount": 1, "MaxInstanceCount": 4}
    variant = {key: value for key, value in (usual | variant).items() if value is not None}
    config = {"EndpointConfigName": "theirs", "ExecutionRoleArn": ROLE, "ProductionVariants": [variant]}
    _call(world, "CreateEndpointConfig", **config)
    _call(world, "CreateEndpoint", EndpointName="chat", EndpointConfigName="theirs")
    return world


def add_raw_base(world, name, model="one", copies=1):
    needs = {"MinMemoryRequiredInMb": 1024, "NumberOfAcceleratorDevicesRequired": 1}
    request = {"InferenceComponentName": name, "EndpointName": "chat", "VariantName": "AllTraffic"}
    request["Specification"] = {"ModelName": model, "ComputeResourceRequirements": needs}
    _call(world, "CreateInferenceComponent", **request, RuntimeConfig={"CopyCount": copies})


def add_raw_adapter(world, name, base, url="s3://bucket/adapter.tar.gz"):
    request = {"InferenceComponentName": name, "EndpointName": "chat"}
    request["Specification"] = {"BaseInferenceComponentName": base, "Container": {"ArtifactUrl": url}}
    _call(world, "CreateInferenceComponent", **request)


def _call(world, operation, **request):
    """Calls, and lets the change finish."""
    world.connect().call("sagemaker", operation, **request)
    world.clock.sleep(100)
