"""Chooses a job's instances from those that it asks for, by the `capacity` faults and its training plans."""

from dataclasses import dataclass

from kfp_sagemaker.aws.instance_choices import job_types
from kfp_sagemaker.aws.resources.results import instance_count
from kfp_sagemaker.aws.resources.training_plans import plan_type
from kfp_sagemaker.local.errors import invalid
from kfp_sagemaker.local.faults import Fault
from kfp_sagemaker.local.sagemaker import training_plans
from kfp_sagemaker.local.service import Service
from kfp_sagemaker.local.storage.records import Document, Record


@dataclass(frozen=True)
class Choice:
    """One way to give a job its instances. Only instance groups have several types at once."""

    types: tuple[str, ...]
    count: int
    plan_arn: str = ""


def choices(service: Service, resources: Document) -> list[Choice]:
    """In order of preference."""
    plan = resources.get("TrainingPlanArn", "")
    if not (entries := resources.get("InstancePreferences") or resources.get("InstanceConfigs")):
        return [Choice(tuple(job_types({"ResourceConfig": resources})), instance_count(resources), plan)]
    # A plan that the whole job names is for the entry of its type. If there is none, the first is refused.
    types = [each["InstanceType"] for each in entries]
    reserved = plan_type(training_plans.by_arn(service, plan) or {}) if plan else ""
    plans = {reserved if reserved in types else types[0]: [plan]}
    return [
        Choice(
            (each["InstanceType"],),
            each.get("InstanceCount") or resources.get("InstanceCount", 1),
            (each.get("TrainingPlanArns") or plans.get(each["InstanceType"], [""]))[0],
        )
        for each in entries
    ]


def require_plans(service: Service, resources: Document) -> None:
    """Refuses a job that names a plan which it cannot use."""
    for choice in choices(service, resources):
        if choice.plan_arn:
            plan = training_plans.require_fit(service, choice.plan_arn, "training-job", choice.types[0])
            if choice.count > plan["TotalInstanceCount"]:
                raise invalid(
                    f"The training plan {choice.plan_arn} has only {plan['TotalInstanceCount']} instances."
                )


def choose(service: Service, record: Record) -> Choice | Fault | None:
    """Gives the job the first choice that is to be had, and returns that.

    Otherwise it returns the last fault that struck, or None if the job has to wait for its plan.
    """
    resources = _resources(record.body)
    options, fault = choices(service, resources), None
    for choice in options:
        plan = training_plans.by_arn(service, choice.plan_arn) if choice.plan_arn else None
        if plan and plan["AvailableInstanceCount"] >= choice.count:
            record.body[training_plans.RUNS_ON_PLAN] = choice.plan_arn
        elif plan and plan["Status"] == "Expired" and len(options) == 1:
            return Fault("capacity")
        elif plan:
            continue
        elif struck := next(
            filter(None, (service.faults.shortage(record.name, t) for t in choice.types)), None
        ):
            fault = struck
            continue
        _note(resources, choice)
        return choice
    return fault


def _resources(job: Document) -> Document:
    """A trial's record also holds its tuning job's definition, which all trials share."""
    if "ResourceConfig" in job:
        job["ResourceConfig"] = dict(job["ResourceConfig"])
    resources: Document = (
        job.get("ResourceConfig")
        or job.get("TransformResources")
        or job["ProcessingResources"]["ClusterConfig"]
    )
    return resources


def _note(resources: Document, choice: Choice) -> None:
    if "InstancePreferences" in resources:
        resources.update(SelectedInstanceType=choice.types[0], SelectedInstanceCount=choice.count)
    for config in resources.get("InstanceConfigs", []):
        if config["InstanceType"] == choice.types[0]:
            resources.update(config)
