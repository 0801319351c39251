"""Inference components on the local service, with hosted_program.py as their server."""

import json
from contextlib import closing
from pathlib import Path

import psutil

from kfp_sagemaker.local.faults import Fault, Faults
from kfp_sagemaker.local.folder import ServiceFolder
from kfp_sagemaker.local.storage.database import Database
from support.local import archive, unique, until
from support.service import ROLE

PROGRAM = str(Path(__file__).with_name("hosted_program.py"))
# The image `probe` runs the code in this variable.
RUNS_PROGRAM = {"CODE": f"import runpy; runpy.run_path({PROGRAM!r}, run_name='__main__')"}
MEMORY = {"MinMemoryRequiredInMb": 128}
ONE_GPU = MEMORY | {"NumberOfAcceleratorDevicesRequired": 1}
COMPONENT = "InferenceComponent"


def set_fault(cloud, *arguments, **fields):
    """As `local fault` does, without the time that a command takes to start."""
    with closing(Database(ServiceFolder(cloud.folder).database)) as database:
        Faults(database).add(Fault(*arguments, **fields))


def managed(least, most):
    return {
        "ManagedInstanceScaling": {"Status": "ENABLED", "MinInstanceCount": least, "MaxInstanceCount": most}
    }


def pools(*types):
    listed = [{"InstanceType": each, "Priority": number} for number, each in enumerate(types, 1)]
    return {"InstancePools": listed}


def config_of(cloud, variant, **fields):
    name, size = unique("config"), {} if "InstancePools" in variant else {"InstanceType": "ml.m5.large"}
    variants = [{"VariantName": "v0", "InitialInstanceCount": 1, **size, **variant}]
    cloud.sagemaker.create_endpoint_config(EndpointConfigName=name, ProductionVariants=variants, **fields)
    return name


def specification(needs=MEMORY, image="probe", **environment):
    container = {"Image": image, "Environment": RUNS_PROGRAM | environment}
    return {"Container": container, "ComputeResourceRequirements": needs}


def waiting_for(path):
    """Code for the server that waits until a file exists."""
    return f"while not Path({str(path)!r}).exists(): time.sleep(0.01)"


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Host:
    """An endpoint without a model. A method that changes a component returns once the change is over."""

    def __init__(self, cloud, name=None, **variant):
        self.cloud, self.name = cloud, name or unique("endpoint")
        config = config_of(cloud, variant, ExecutionRoleArn=ROLE)
        cloud.sagemaker.create_endpoint(EndpointName=self.name, EndpointConfigName=config)
        cloud.settled(self.name, "Endpoint")

    def variant(self):
        return self.cloud.settled(self.name, "Endpoint")["ProductionVariants"][0]

    def describe(self, name):
        return self.cloud.describe(COMPONENT, name)

    def settled(self, name):
        found = self.cloud.settled(name, COMPONENT)
        self.cloud.settled(self.name, "Endpoint")
        return found

    def begin(self, spec=None, copies=1, name=None, **fields):
        name = name or unique("base")
        self.cloud.sagemaker.create_inference_component(
            InferenceComponentName=name,
            EndpointName=self.name,
            VariantName="v0",
            RuntimeConfig={"CopyCount": copies},
            **(
                fields if "Specifications" in fields else {"Specification": spec or specification(), **fields}
            ),
        )
        return name

    def base(self, *arguments, **fields):
        return self.settled(self.begin(*arguments, **fields))[f"{COMPONENT}Name"]

    def artifact(self, word):
        return f"{self.cloud.upload({'adapter.tar.gz': archive({'w': word})})}/adapter.tar.gz"

    def adapter(self, base, url):
        name, spec = unique("adapter"), {f"Base{COMPONENT}Name": base, "Container": {"ArtifactUrl": url}}
        self.cloud.sagemaker.create_inference_component(
            InferenceComponentName=name, EndpointName=self.name, Specification=spec
        )
        return self.settled(name)[f"{COMPONENT}Name"]

    def update(self, name, spec, **fields):
        self.cloud.sagemaker.update_inference_component(
            InferenceComponentName=name, Specification=spec, **fields
        )
        return self.settled(name)

    def scale(self, name, copies):
        self.cloud.sagemaker.update_inference_component_runtime_config(
            InferenceComponentName=name, DesiredRuntimeConfig={"CopyCount": copies}
        )
        return self.settled(name)

    def listed(self, **filters):
        found = self.cloud.sagemaker.list_inference_components(EndpointNameEquals=self.name, **filters)
        return [each[f"{COMPONENT}Name"] for each in found[f"{COMPONENT}s"]]

    def delete(self, name):
        self.cloud.sagemaker.delete_inference_component(InferenceComponentName=name)
        until(lambda: name not in self.listed())

    def remove(self):
        """Deletes the endpoint, which ends its components' processes."""
        self.cloud.settled(self.name, "Endpoint")
        self.cloud.sagemaker.delete_endpoint(EndpointName=self.name)
        until(lambda: not self.cloud.sagemaker.list_endpoints(NameContains=self.name)["Endpoints"])

    def ask(self, name):
        return json.loads(self.cloud.invoke(self.name, InferenceComponentName=name))

    def log(self, name):
        group = f"/aws/sagemaker/{COMPONENT}s/{name}"
        if not self.cloud.logs.describe_log_groups(logGroupNamePrefix=group)["logGroups"]:
            return []
        return [event["message"] for event in self.cloud.logs.filter_log_events(logGroupName=group)["events"]]
