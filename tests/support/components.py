"""A simulated account with the endpoint `chat`, for inference components."""

from support.endpoints import hosting_world
from support.service import ROLE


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
