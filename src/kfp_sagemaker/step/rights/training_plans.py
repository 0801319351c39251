"""The rights of a step that uses a training plan. None of them can buy or extend one."""

from kfp_sagemaker.aws.resources.kinds import ENDPOINT
from kfp_sagemaker.core.unknown import ANY_MARK
from kfp_sagemaker.step.rights.grants import Grant, Grants
from kfp_sagemaker.step.rights.view import WHOLE_REQUESTS, StepView


def job_plan_rights(step: StepView, create: str) -> Grants:
    if step.has("training_plan"):
        yield Grant("DescribeTrainingPlan", [step.sagemaker("training-plan", step.pattern("training_plan"))])
    yield from _use(step, create, _plans_of(step))


def endpoint_plan_rights(step: StepView, may_update: bool) -> Grants:
    """In an update, the plan that another of the pipeline's steps has named may carry over."""
    steps = [step, *step.creators_of(ENDPOINT)] if may_update else [step]
    if plans := [plan for each in steps for plan in _plans_of(each)]:
        yield Grant("DescribeTrainingPlan", plans)
    updating = ["UpdateEndpoint"] if may_update else []
    yield from _use(step, " ".join(["CreateEndpointConfig", "CreateEndpoint", *updating]), plans)


def _use(step: StepView, calls: str, plans: list[str]) -> Grants:
    """IAM checks a call that names a plan against the plan and its capacity too."""
    if plans:
        yield Grant(calls, [*plans, step.sagemaker("reserved-capacity", "*")])


def _plans_of(step: StepView) -> list[str]:
    """The patterns of the plans that a step names, in training_plan or in a request."""
    named: list[object] = [step.text("training_plan")]
    for key in ("TrainingPlanArn", "TrainingPlanArns", "MlReservationArn"):
        for value in step.fields(key, WHOLE_REQUESTS):
            named += value if isinstance(value, list) else [value]
    texts = (ANY_MARK.sub("*", each) for each in named if each and isinstance(each, str))
    return [step.sagemaker("training-plan", each) for each in texts]
