"""Runs a training job on a training plan. Only the plan's description tells its ARN and its type."""

from collections.abc import Callable
from dataclasses import replace

from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.aws.instance_choices import job_types
from kfp_sagemaker.aws.resources import training_plans
from kfp_sagemaker.aws.resources.jobs import PlannedJob
from kfp_sagemaker.aws.resources.resource import Resource
from kfp_sagemaker.step.draft import RequestDraft, known_region
from kfp_sagemaker.step.instance_lists import TYPES_SHOWN

_RESOURCES = "ResourceConfig"
_FIELD = f"{_RESOURCES}.TrainingPlanArn"
_RESERVABLE = ("ml.p", "ml.trn")


def put_plan(draft: RequestDraft, plan: str, role: str) -> None:
    """Comes before the job is named, so that the name hashes the plan."""
    draft.put(_FIELD, training_plans.plan_arn(plan, known_region(draft.planner), role), "training_plan")


def place_plan(draft: RequestDraft) -> bool:
    """Moves the plan to its likely place in a list. Returns False if request_overrides names the plans."""
    if draft.sources_of(_FIELD) != ("training_plan",) or not (arn := draft.part(_FIELD)):
        return False
    if draft.request.get("EnableManagedSpotTraining"):
        message = "a plan's instances are reserved, so they cannot be spot instances. Drop one."
        draft.planner.refuse(message, "training_plan", "spot_instance", rule=training_plans.RULE)
    types = draft.planner.shown.get(TYPES_SHOWN)
    preferences = draft.part(f"{_RESOURCES}.InstancePreferences")
    is_list = isinstance(preferences, list) and all(isinstance(each, dict) for each in preferences)
    if is_list and any(each.get("TrainingPlanArns") for each in preferences):
        return False  # The checks refuse a plan for the whole job beside those of its preferences.
    if types and is_list:
        likely = next((each for each in types if each.startswith(_RESERVABLE)), types[0])
        draft.request[_RESOURCES] = training_plans.with_plan(draft.request[_RESOURCES], arn, likely)
    draft.live_fields[_RESOURCES] = "gets the training plan's own ARN, beside the type that the plan reserves"
    return True


def on_plan(aws: Aws, planned: PlannedJob, name_or_arn: str) -> tuple[PlannedJob, Callable[[Resource], None]]:
    """The job with the plan in its place, and a check for each attempt before it is created.

    An attempt that exists is not checked, so that a retry adopts it however little is left of the plan.
    """
    plan, request = training_plans.described_plan(aws, name_or_arn), planned.create.request
    reserved = training_plans.plan_type(plan)
    instance_type = reserved if reserved in job_types(request) else next(iter(job_types(request)), "")
    resources = training_plans.with_plan(request[_RESOURCES], plan["TrainingPlanArn"], instance_type)
    create = replace(planned.create, _request=planned.create.filled(ResourceConfig=resources))

    def check(attempt: Resource) -> None:
        if not attempt.find():
            training_plans.check_for_job(aws, plan, attempt.request)

    return replace(planned, create=create), check
