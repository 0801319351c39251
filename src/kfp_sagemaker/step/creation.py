"""Completes the draft of any Create request: its image, its network, its tags, its overrides and its name."""

import re
from typing import Any

from kfp_sagemaker.aws.framework_images import find_image, is_legacy_xgboost
from kfp_sagemaker.aws.instance_choices import read_types
from kfp_sagemaker.aws.resources.jobs import JobPolicy
from kfp_sagemaker.aws.resources.kinds import JOB_KINDS, ResourceKind
from kfp_sagemaker.aws.resources.names import RUN_TAG, generated_name, tag_value, with_tag
from kfp_sagemaker.aws.resources.reuse import ReusePlace, unseen_part
from kfp_sagemaker.core.errors import InputError
from kfp_sagemaker.core.input_traits import Role
from kfp_sagemaker.core.inputs import Inputs
from kfp_sagemaker.step.draft import RequestDraft
from kfp_sagemaker.step.executor_input import is_in_pod
from kfp_sagemaker.step.first_defaults import DefaultedFields
from kfp_sagemaker.step.inputs import CreateInputs, JobInputs, OwnFolderInputs, ReuseInputs, SpotWaitInputs
from kfp_sagemaker.step.instance_lists import spell_out_types
from kfp_sagemaker.step.plan import Planner
from kfp_sagemaker.step.short_forms import split_commas
from kfp_sagemaker.step.staging_folder import apart_from_output


def tag_list(tags: dict[str, str]) -> list[dict[str, str]]:
    return [{"Key": key, "Value": value} for key, value in tags.items()]


def framework_image(
    planner: Planner, name: str, variant: tuple[str, str, str], scope: str, *ways: str
) -> str:
    """One of AWS's images, or "" after noting why there is none.

    Args:
        variant: The inputs framework_version, py_version and instance_type, which may name several types.
        ways: The input that gave `name`, then all that could have chosen an image.
    """
    if ways[0] == "framework" and not variant[0]:
        planner.refuse(
            "framework needs it, so that the image does not change under you.", "framework_version", *ways
        )
        return ""
    image = ""
    with planner.reading(*ways, "framework_version", "py_version", "instance_type", "region"):
        image = _one_image(name, variant, planner.region, scope)
    if is_legacy_xgboost(image):
        planner.refuse(
            "when it is blank, `latest` or `1`, xgboost is the legacy image (XGBoost 0.72), which AWS says "
            "not to use. Give a version, such as 1.7-1. If you do want that image, give it as `image`.",
            *("framework_version", *ways),
            rule="legacy-xgboost",
        )
    return image


def _one_image(name: str, variant: tuple[str, str, str], region: str, scope: str) -> str:
    """A request has one image, whichever of its types AWS chooses."""
    version, python, types = variant
    images = {
        each: find_image(name, version, python, each, region, scope) for each in read_types(types) or [""]
    }
    first, *others = images
    if other := next((each for each in others if images[each] != images[first]), None):
        tags = [images[each].rpartition("/")[2] for each in (first, other)]
        raise InputError(
            f"{first} needs the image {tags[0]}, and {other} needs {tags[1]}. One image must serve every "
            "type in instance_type, so list only types with the same kind of processor, or give an image."
        )
    return images[first]


def refuse_unused(inputs: Inputs, planner: Planner, winner: str, *others: str) -> None:
    """Refuses each of `others` that is given, since the input `winner` leaves it without effect."""
    for name in filter(inputs.was_given, others):
        planner.refuse(f"{winner} is given too, which leaves it without effect. Give one.", name, winner)


def put_vpc(draft: RequestDraft, path: str, group_ids: str, subnet_ids: str) -> None:
    groups, subnets = split_commas(group_ids), split_commas(subnet_ids)
    if groups and subnets:
        draft.put(f"{path}.SecurityGroupIds", groups, "vpc_security_group_ids")
        draft.put(f"{path}.Subnets", subnets, "vpc_subnets")
    elif groups or subnets:
        given = "vpc_security_group_ids" if groups else "vpc_subnets"
        missing = "vpc_subnets" if groups else "vpc_security_group_ids"
        message = f"{given} needs it, or the work would run outside the VPC. Give both."
        draft.planner.refuse(message, missing, given)


def finish(inputs: CreateInputs, draft: RequestDraft, kind: ResourceKind, name_input: str) -> bool:
    """Adds the tags, the defaults, the overrides and the name. Returns whether the name is generated."""
    if inputs.tags:
        draft.put("Tags", tag_list(inputs.tags), "tags")
    if name := getattr(inputs, name_input):
        draft.put(kind.name_field, name, name_input)
    draft.complete(inputs.request_overrides)
    generated = kind.name_field not in draft.request
    if generated:
        is_job = kind in JOB_KINDS
        hashed = DefaultedFields.of(inputs, draft).for_naming(draft.request) if is_job else draft.request
        draft.put(kind.name_field, name_for(inputs, kind, hashed), "name_prefix")
    if kind in JOB_KINDS:
        draft.request = with_tag(draft.request, RUN_TAG, tag_value(inputs.run_key))
    return generated


def finish_job(
    inputs: JobInputs, draft: RequestDraft, kind: ResourceKind, *, is_template: bool = False
) -> tuple[str, JobPolicy]:
    """Completes a job's request as `finish` does. Returns its name, and how the step is to treat it.

    Args:
        is_template: Many jobs are made from the request, and none of them has its name.
    """
    generated = finish(inputs, draft, kind, "job_name")
    spot_wait = inputs.capacity_wait if isinstance(inputs, SpotWaitInputs) else 0
    fallback = spell_out_types(draft, kind, spot_wait)
    if not generated and not is_template:
        _keep_defaults_of_existing_job(inputs, draft, kind)
    if is_in_pod() and generated and not inputs.run_key and not inputs.dry_run:
        message = (
            "this step has no run_key, so a retry would start a second job. See docs/concepts/retries.md."
        )
        draft.planner.warn(message, "run_key")
    resumable = generated and bool(inputs.run_key)
    if resumable or inputs.capacity_retries or fallback.types:
        draft.live_fields[kind.name_field] = "gets a suffix after an attempt that ended without a result"
    return str(draft.request[kind.name_field]), JobPolicy(
        generated=generated,
        resumable=resumable,
        on_cancel=inputs.on_cancel,
        quota_wait=inputs.quota_wait,
        capacity_retries=inputs.capacity_retries,
        reuse=_reuse_place(inputs, draft) if isinstance(inputs, ReuseInputs) and inputs.reuse else None,
        refuses_other_files=isinstance(inputs, OwnFolderInputs) and not inputs.allow_other_files,
        fallback=fallback,
    )


def _keep_defaults_of_existing_job(inputs: JobInputs, draft: RequestDraft, kind: ResourceKind) -> None:
    """A job of a given name is adopted only for the same request, which a changed default must not spoil."""
    defaulted, name = DefaultedFields.of(inputs, draft), draft.request[kind.name_field]
    is_valid = isinstance(name, str) and re.fullmatch("[a-zA-Z0-9-]+", name) and len(name) <= kind.name_limit
    if defaulted.changed and is_valid and (job := draft.planner.existing(kind, name)):
        draft.request = defaulted.as_in(job, draft.request)


def _reuse_place(inputs: JobInputs, draft: RequestDraft) -> ReusePlace | None:
    if part := unseen_part(draft.request):
        draft.planner.warn(f"no job is reused, since no listing of S3 shows a change to its {part}.", "reuse")
        return None
    draft.live_fields["Tags"] = "get the fingerprint of the request, the image and the input objects"
    folder = apart_from_output(inputs, draft.planner.staging_folder(inputs)).rstrip("/")
    return ReusePlace(f"{folder}/reuse", inputs.text_with(Role.OUTPUT_KEY))


def name_for(inputs: CreateInputs, kind: ResourceKind, request: Any) -> str:
    return generated_name(inputs.name_prefix or kind.prefix, kind.name_limit, inputs.keys, request)
