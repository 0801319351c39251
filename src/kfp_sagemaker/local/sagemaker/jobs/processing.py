"""Processing jobs."""

import asyncio
import codecs

from kfp_sagemaker.aws.resources.kinds import PROCESSING
from kfp_sagemaker.aws.resources.results import instance_count
from kfp_sagemaker.local.errors import Failure, cannot_run
from kfp_sagemaker.local.frameworks.processing import processing_command
from kfp_sagemaker.local.runtime.program import Host, Program
from kfp_sagemaker.local.sagemaker import life_cycle
from kfp_sagemaker.local.sagemaker.cluster import (
    distribute,
    kept_in_step,
    read_head,
    run_on_hosts,
    write_json,
)
from kfp_sagemaker.local.sagemaker.life_cycle import Job
from kfp_sagemaker.local.sagemaker.resources import new_record
from kfp_sagemaker.local.service import ApiCall, ApiHandler
from kfp_sagemaker.local.storage import transfer
from kfp_sagemaker.local.storage.records import Document


def _create(call: ApiCall) -> Document:
    service, request = call.service, call.request
    record = new_record(service, call.caller, PROCESSING, request)
    for item in request.get("ProcessingInputs", []):
        if "S3Input" in item:
            life_cycle.require_data(service, item["S3Input"]["S3Uri"])
    cluster = request["ProcessingResources"]["ClusterConfig"]
    life_cycle.check_instances(service, PROCESSING, record.name, cluster)
    record.body.setdefault("StoppingCondition", {"MaxRuntimeInSeconds": 86_400})
    Job(service, PROCESSING, record, instance_count(cluster)).start(_run)
    return record.body


async def _run(job: Job) -> None:
    record, body = job.record, job.record.body
    app = body["AppSpecification"]
    program = Program(
        image=app["ImageUri"],
        image_maps=[record.image_map],
        role_arn=job.service.scope.role(body["RoleArn"]),
        region=job.service.scope.region,
        environment=body.get("Environment", {}),
        isolated=body.get("NetworkConfig", {}).get("EnableNetworkIsolation", False),
        skipped_checks=record.skipped_checks,
        entrypoint=app.get("ContainerEntrypoint", []),
        arguments=app.get("ContainerArguments", []),
        stand_in=processing_command if app.get("ContainerEntrypoint") else None,
    )
    async with job.provisioned(body["StoppingCondition"]["MaxRuntimeInSeconds"]):
        hosts = job.new_hosts()
        await asyncio.to_thread(_lay_out, job, hosts)
        continuous, at_end = _mirrors(job, hosts, "Continuous"), _mirrors(job, hosts, "EndOfJob")
        try:
            async with kept_in_step(continuous):
                await run_on_hosts(job, program, hosts)
        finally:
            _read_exit_message(body, hosts)
        for mirror in at_end:
            await asyncio.to_thread(mirror.sync)


def _lay_out(job: Job, hosts: list[Host]) -> None:
    objects, body = job.service.objects, job.record.body
    for host in hosts:
        (host.root / "output").mkdir(parents=True)
        (host.root / "processing").mkdir()
        write_json(host.root / "config/processingjobconfig.json", body)
        write_json(host.root / "config/resourceconfig.json", {"current_host": host.name, "hosts": host.peers})
    for item in body.get("ProcessingInputs", []):
        source = item.get("S3Input", {})
        if "LocalPath" not in source or source.get("S3InputMode") == "Pipe":
            raise cannot_run(
                f"the input {item['InputName']!r}. Give it an S3Input with a LocalPath, in File mode"
            )
        selection = transfer.select(objects, source["S3Uri"], source["S3DataType"])
        folders = [host.path(source["LocalPath"]) for host in hosts]
        distribute(objects, selection, source.get("S3DataDistributionType"), folders)


def _mirrors(job: Job, hosts: list[Host], mode: str) -> list[transfer.Mirror]:
    mirrors = []
    for item in job.record.body.get("ProcessingOutputConfig", {}).get("Outputs", []):
        target = item.get("S3Output", {})
        if "LocalPath" not in target:
            raise cannot_run(f"the output {item['OutputName']!r}. Give it an S3Output with a LocalPath")
        job.ensure_bucket(target["S3Uri"], hosts[0].log)
        for host in hosts if target["S3UploadMode"] == mode else []:
            folder = host.path(target["LocalPath"])
            folder.mkdir(parents=True, exist_ok=True)
            mirrors.append(transfer.Mirror(job.service.objects, folder, target["S3Uri"]))
    return mirrors


def _read_exit_message(body: Document, hosts: list[Host]) -> None:
    for message in filter(None, (read_head(host.root / "output" / "message") for host in hosts)):
        try:
            # The cut at 1 KB may fall inside a character, which this decoder holds back.
            body.setdefault("ExitMessage", codecs.getincrementaldecoder("utf-8")().decode(message))
        except UnicodeDecodeError:
            raise Failure("ClientError: /opt/ml/output/message is not UTF-8 text.") from None


OPERATIONS: dict[str, ApiHandler] = {"CreateProcessingJob": _create}
