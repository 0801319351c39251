"""Checks the training plan of an endpoint's new config, whether the step names it or it carries over."""

import logging

from kfp_sagemaker.aws.client.session import Aws, AwsError
from kfp_sagemaker.aws.resources import training_plans
from kfp_sagemaker.aws.resources.resource import Description
from kfp_sagemaker.aws.resources.served_models import variants_of
from kfp_sagemaker.aws.resources.training_plans import RESERVATION
from kfp_sagemaker.core.errors import InputError

log = logging.getLogger(__name__)


def put_own_arn(aws: Aws, config: Description, training_plan: str) -> None:
    """Replaces the ARN that was drafted from a plan's name, which lacks the account, by the real one."""
    drafted = f":{'0' * 12}:training-plan/{training_plan}"
    for variant in variants_of(config) if training_plan else ():
        if _arn_of(variant).endswith(drafted):
            arn = training_plans.described_plan(aws, training_plan)["TrainingPlanArn"]
            variant[RESERVATION]["MlReservationArn"] = arn


def check_plans(aws: Aws, config: Description, serving: Description, training_plan: str) -> None:
    """Raises InputError for a plan that the config cannot serve from.

    Args:
        serving: The config that is in service, or {}.
        training_plan: The input of that name.
    """
    in_use = set(map(_arn_of, variants_of(serving)))
    for variant in variants_of(config):
        if ":training-plan/" not in (arn := _arn_of(variant)):
            continue
        is_named = arn.rpartition("/")[2].lower() == training_plan.rpartition("/")[2].lower()
        try:
            plan = training_plans.described_plan(aws, arn)
            training_plans.check_for_variant(aws, plan, variant, bool(serving) and arn not in in_use)
        except AwsError as error:
            if is_named or not error.denied:
                raise
            log.warning("The training plan %s could not be checked. %s", arn, error)
        except InputError as error:
            if arn not in in_use:
                raise
            removal = f"{{ProductionVariants: {{{variant['VariantName']}: {{{RESERVATION}: null}}}}}}"
            remedy = f"To leave the live plan, give request_overrides={{CreateEndpointConfig: {removal}}}."
            raise InputError(f"{error}\n{remedy}") from None


def _arn_of(variant: Description) -> str:
    settings = variant.get(RESERVATION)
    return str(settings.get("MlReservationArn", "")) if isinstance(settings, dict) else ""
