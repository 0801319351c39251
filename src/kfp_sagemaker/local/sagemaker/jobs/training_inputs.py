"""What a training program finds under /opt/ml when it starts."""

from itertools import count, islice

from kfp_sagemaker.aws.client.s3 import join_uri
from kfp_sagemaker.local.errors import Failure, cannot_run
from kfp_sagemaker.local.runtime.program import OPT_ML, Host
from kfp_sagemaker.local.sagemaker.cluster import distribute, write_json
from kfp_sagemaker.local.storage import transfer
from kfp_sagemaker.local.storage.objects import Objects
from kfp_sagemaker.local.storage.records import Document

_FOLDERS = ("input/data", "model", "output/data", "output/intermediate")


def instance_groups(resources: Document) -> list[Document]:
    """The cluster, as resourceconfig.json describes it."""
    plain = {"InstanceGroupName": "homogeneousCluster", **resources}
    if "SelectedInstanceType" in resources:
        plain |= {
            "InstanceType": resources["SelectedInstanceType"],
            "InstanceCount": resources["SelectedInstanceCount"],
        }
    names = (f"algo-{number}" for number in count(1))
    return [
        {
            "instance_group_name": group["InstanceGroupName"],
            "instance_type": group.get("InstanceType", "local"),
            "hosts": sorted(islice(names, group.get("InstanceCount") or 1)),
        }
        for group in resources.get("InstanceGroups") or [plain]
    ]


def checkpoint_path(job: Document) -> str:
    return job["CheckpointConfig"].get("LocalPath") or f"{OPT_ML}/checkpoints"


def lay_out(objects: Objects, job: Document, hosts: list[Host]) -> None:
    groups = instance_groups(job["ResourceConfig"])
    group_of = {name: group for group in groups for name in group["hosts"]}
    configs: dict[str, Document] = {host.name: {} for host in hosts}
    for channel in job.get("InputDataConfig", []):
        wanted = channel["DataSource"].get("S3DataSource", {}).get("InstanceGroupNames")
        readers = [h for h in hosts if not wanted or group_of[h.name]["instance_group_name"] in wanted]
        mode = channel.get("InputMode") or job["AlgorithmSpecification"]["TrainingInputMode"]
        config = _deliver(objects, channel, mode, readers)
        for host in readers:
            configs[host.name][channel["ChannelName"]] = config
    for host in hosts:
        for folder in _FOLDERS:
            (host.root / folder).mkdir(parents=True, exist_ok=True)
        resources = {
            "current_host": host.name,
            "current_instance_type": group_of[host.name]["instance_type"],
            "current_group_name": group_of[host.name]["instance_group_name"],
            "hosts": sorted(host.peers),
            "instance_groups": groups,
            "network_interface_name": "lo",
        }
        write_json(host.root / "input/config/hyperparameters.json", job.get("HyperParameters", {}))
        write_json(host.root / "input/config/inputdataconfig.json", configs[host.name])
        write_json(host.root / "input/config/resourceconfig.json", resources)
        if "CheckpointConfig" in job:
            write_json(host.root / "input/config/checkpointconfig.json", {"LocalPath": checkpoint_path(job)})


def _deliver(objects: Objects, channel: Document, mode: str, hosts: list[Host]) -> Document:
    """Put a channel's data on its hosts, and return its entry in inputdataconfig.json."""
    name, source = channel["ChannelName"], channel["DataSource"].get("S3DataSource")
    if not name.strip("."):
        raise Failure(f"ClientError: The channel name {name!r} cannot be a folder's name.")
    if source is None:
        raise cannot_run(f"{', '.join(channel['DataSource'])} (channel {name}). Use an S3DataSource")
    if mode == "Pipe" or source["S3DataType"] not in ("S3Prefix", "ManifestFile"):
        raise cannot_run(
            f"{mode} mode for {source['S3DataType']} (channel {name}). Use File mode and a prefix"
        )
    uri, inside = source["S3Uri"], f"{OPT_ML}/input/data/{name}"
    if mode == "FastFile":
        uri = join_uri(uri, "")
        if not transfer.has_objects(objects, uri):
            raise Failure(f"ClientError: FastFile needs a whole folder, and {uri} is none (channel {name}).")
        for host in hosts:
            host.read_only.append(inside)
    distribution = source.get("S3DataDistributionType", "FullyReplicated")
    selection = transfer.select(objects, uri, source["S3DataType"])
    distribute(objects, selection, distribution, [host.path(inside) for host in hosts])
    return {
        **({"ContentType": channel["ContentType"]} if "ContentType" in channel else {}),
        "TrainingInputMode": mode,
        "S3DistributionType": distribution,
        "RecordWrapperType": channel.get("RecordWrapperType", "None"),
    }
