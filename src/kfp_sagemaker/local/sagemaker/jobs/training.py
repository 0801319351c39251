"""Training jobs."""

import asyncio
from collections.abc import Callable
from functools import partial

from kfp_sagemaker.aws.client.s3 import join_uri
from kfp_sagemaker.aws.framework_images import built_in_algorithm, is_legacy_xgboost
from kfp_sagemaker.aws.resources.kinds import TRAINING
from kfp_sagemaker.aws.resources.results import instance_count
from kfp_sagemaker.aws.xgboost_image.versions import known_version
from kfp_sagemaker.core.clock import now
from kfp_sagemaker.core.problems import is_skipped
from kfp_sagemaker.local import algorithms
from kfp_sagemaker.local.algorithms.xgboost import UNCHECKED_SETTING
from kfp_sagemaker.local.errors import Failure, cannot_run, unsupported
from kfp_sagemaker.local.frameworks.training import training_command
from kfp_sagemaker.local.runtime.program import OPT_ML, Host, Program, free_port
from kfp_sagemaker.local.runtime.relocation import restore_scripts
from kfp_sagemaker.local.sagemaker import instance_choice, life_cycle
from kfp_sagemaker.local.sagemaker.cluster import kept_in_step, run_on_hosts
from kfp_sagemaker.local.sagemaker.jobs.training_inputs import checkpoint_path, lay_out
from kfp_sagemaker.local.sagemaker.life_cycle import Job
from kfp_sagemaker.local.sagemaker.resources import new_record
from kfp_sagemaker.local.service import ApiCall, ApiHandler, Service
from kfp_sagemaker.local.storage import archives, transfer
from kfp_sagemaker.local.storage.records import Document, Record
from kfp_sagemaker.metrics.scan.scanner import Point, Scanner
from kfp_sagemaker.metrics.scan.text import as_float32

PointHandler = Callable[[list[Point]], None]

_DAY = 86_400
_MAX_HOSTS = 32


def check_inputs(service: Service, definition: Document) -> None:
    for channel in definition.get("InputDataConfig", []):
        if source := channel["DataSource"].get("S3DataSource"):
            life_cycle.require_data(service, source["S3Uri"])


def _create(call: ApiCall) -> Document:
    service, request = call.service, call.request
    record = new_record(service, call.caller, TRAINING, request)
    if not {"AlgorithmSpecification", "ResourceConfig"} <= request.keys():
        raise unsupported("ServerlessJobConfig")
    check_inputs(service, request)
    life_cycle.check_instances(service, TRAINING, record.name, request["ResourceConfig"])
    start(service, record)
    return record.body


def start(service: Service, record: Record, on_points: PointHandler | None = None) -> asyncio.Task[None]:
    body = record.body
    body.setdefault("StoppingCondition", {"MaxRuntimeInSeconds": _DAY})
    algorithms.define_metrics(body["AlgorithmSpecification"], body.get("HyperParameters", {}))
    for switch in ("NetworkIsolation", "InterContainerTrafficEncryption", "ManagedSpotTraining"):
        body.setdefault(f"Enable{switch}", False)
    # AWS always returns this field, and the SDK's `attach` relies on it.
    body["OutputDataConfig"] = {"KmsKeyId": "", **body["OutputDataConfig"]}
    artifact = "model.tar.gz" if _is_packed(record) else "model"
    body["ModelArtifacts"] = {"S3ModelArtifacts": _output_uri(record, artifact)}
    for kind in ("Debug", "Profiler"):
        if rules := body.get(f"{kind}RuleConfigurations"):
            body[f"{kind}RuleEvaluationStatuses"] = [_unevaluated(rule) for rule in rules]
    if body["ResourceConfig"].get("KeepAlivePeriodInSeconds"):
        body["WarmPoolStatus"] = {"Status": "Terminated"}
    life_cycle.transition(record, "Starting", "Preparing the instances for training")
    job = Job(service, TRAINING, record, instance_count(body["ResourceConfig"]))
    return job.start(partial(_run, on_points=on_points))


def _unevaluated(rule: Document) -> Document:
    return {
        "RuleConfigurationName": rule["RuleConfigurationName"],
        "RuleEvaluationStatus": "Stopped",
        "StatusDetails": "Not evaluated: the local service does not run debugger rules.",
        "LastModifiedTime": now(),
    }


def _is_packed(record: Record) -> bool:
    return bool(record.body["OutputDataConfig"].get("CompressionType") != "NONE")


def _output_uri(record: Record, name: str) -> str:
    return join_uri(record.body["OutputDataConfig"]["S3OutputPath"], record.name, "output", name)


async def _run(job: Job, on_points: PointHandler | None) -> None:
    body, faults = job.record.body, job.service.faults
    if "TrainingImage" not in body["AlgorithmSpecification"]:
        raise cannot_run("AlgorithmName. Give a TrainingImage")
    if max(each.count for each in instance_choice.choices(job.service, body["ResourceConfig"])) > _MAX_HOSTS:
        raise cannot_run(f"jobs of more than {_MAX_HOSTS} hosts")
    retries = body.get("RetryStrategy", {}).get("MaximumRetryAttempts", 0)
    kinds = ["internal_error", *(["spot_interruption"] if body["EnableManagedSpotTraining"] else [])]
    async with job.provisioned(body["StoppingCondition"].get("MaxRuntimeInSeconds", _DAY)):
        while True:
            fault = faults.take(job.record.name, *kinds)
            try:
                return await _attempt(job, on_points, fault.seconds if fault else None)
            except TimeoutError:
                if fault is None:
                    raise
            if fault.kind == "spot_interruption":
                job.enter("Interrupted", "The spot instances were taken back")
            elif (retries := retries - 1) < 0:
                raise Failure(life_cycle.INTERNAL_ERROR)
            job.enter("Starting", "Preparing the instances for training")


async def _attempt(job: Job, on_points: PointHandler | None, lost_after: float | None) -> None:
    """One run on new hosts. A fault makes them vanish `lost_after` seconds into the program."""
    body = job.record.body
    hosts = job.new_hosts()
    job.enter("Downloading", "Downloading input data")
    mirrors = await asyncio.to_thread(_prepare, job, hosts)
    job.enter("Training", "Training in progress")
    scanner = Scanner(body["AlgorithmSpecification"].get("MetricDefinitions", []))
    latest: dict[str, Document] = {}

    def scan(lines: list[str]) -> None:
        if points := scanner.feed(lines):
            read_at = now()
            for _, name, value in points:
                latest[name] = {"MetricName": name, "Value": as_float32(value), "Timestamp": read_at}
            body["FinalMetricDataList"] = list(latest.values())
            if on_points:
                on_points(points)

    async with kept_in_step(mirrors):
        await run_on_hosts(job, _program(job), hosts, scan, lost_after)
    job.enter("Uploading", "Uploading generated training model")
    await asyncio.to_thread(_upload, job, hosts)


def _prepare(job: Job, hosts: list[Host]) -> list[transfer.Mirror]:
    """Lay out the hosts' files, and return the folders that are uploaded while the program runs."""
    body, objects = job.record.body, job.service.objects
    lay_out(objects, body, hosts)
    job.ensure_bucket(body["OutputDataConfig"]["S3OutputPath"], hosts[0].log)
    mirrors = []
    for host in hosts:
        if config := body.get("CheckpointConfig"):
            folder = host.path(checkpoint_path(body))
            mirrors.append(transfer.Mirror(objects, folder, config["S3Uri"], deletes=True))
            mirrors[-1].restore()
        if config := body.get("TensorBoardOutputConfig"):
            folder = host.path(config.get("LocalPath") or f"{OPT_ML}/output/tensorboard")
            folder.mkdir(parents=True, exist_ok=True)
            uri = join_uri(config["S3OutputPath"], job.record.name, "tensorboard-output")
            mirrors.append(transfer.Mirror(objects, folder, uri))
    for mirror in mirrors:
        job.ensure_bucket(mirror.uri, hosts[0].log)
    return mirrors


def _program(job: Job) -> Program:
    record, body = job.record, job.record.body
    algorithm = body["AlgorithmSpecification"]
    has_script = (
        "sagemaker_program" in body.get("HyperParameters", {}) and "ContainerEntrypoint" not in algorithm
    )
    identity = {"TRAINING_JOB_NAME": record.name, "TRAINING_JOB_ARN": record.arn}
    return Program(
        image=algorithm["TrainingImage"],
        image_maps=[record.image_map],
        role_arn=job.service.scope.role(body["RoleArn"]),
        region=job.service.scope.region,
        environment={**body.get("Environment", {}), **identity, **_xgboost_variables(record)},
        isolated=body["EnableNetworkIsolation"],
        skipped_checks=record.skipped_checks,
        verb="train",
        entrypoint=algorithm.get("ContainerEntrypoint", []),
        arguments=algorithm.get("ContainerArguments", []),
        stand_in=partial(training_command, job.service.objects) if has_script else None,
        master_port=free_port(),
    )


def _xgboost_variables(record: Record) -> dict[str, str]:
    """Tells built-in XGBoost's stand-in where our list of hyperparameters is not to decide."""
    image = record.body["AlgorithmSpecification"]["TrainingImage"]
    if built_in_algorithm(image) != "xgboost":
        return {}
    is_unknown_image = not known_version(image) and not is_legacy_xgboost(image)
    is_unchecked = is_unknown_image or is_skipped("xgboost-hyperparameter", record.skipped_checks)
    return {UNCHECKED_SETTING: "1"} if is_unchecked else {}


def _upload(job: Job, hosts: list[Host]) -> None:
    objects, packed = job.service.objects, _is_packed(job.record)
    for host in hosts:
        restore_scripts(host.root / "model", host)
    for inside, name in (("model", "model"), ("output/data", "output")):
        folders = [host.root / inside for host in hosts]
        if not packed:
            for folder in folders:
                transfer.Mirror(objects, folder, _output_uri(job.record, name)).sync()
        elif name == "model" or any(any(folder.glob("*")) for folder in folders):
            archives.pack(objects, folders, _output_uri(job.record, f"{name}.tar.gz"))


OPERATIONS: dict[str, ApiHandler] = {"CreateTrainingJob": _create}
