"""The rights of a step that uses a training plan. None of them can buy or extend one."""

from kfp_sagemaker.step.rights.grants import Grant, Grants
from kfp_sagemaker.step.rights.view import StepView


def training_plan_rights(step: StepView, calls: str) -> Grants:
    """`calls` are those that name the plan. IAM checks them against the plan and its capacity too."""
    if step.has("training_plan"):
        plan = step.sagemaker("training-plan", step.pattern("training_plan"))
        yield Grant("DescribeTrainingPlan", [plan])
        yield Grant(calls, [plan, step.sagemaker("reserved-capacity", "*")])
