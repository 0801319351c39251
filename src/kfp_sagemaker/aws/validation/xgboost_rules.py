"""Finds in a request what built-in XGBoost's image would fail the job for, once its instances are paid for.

`aws/xgboost_image` knows what the image takes. These rules say where a request holds it.
"""

import re
from collections.abc import Collection, Iterator

from kfp_sagemaker.aws.instance_choices import has_gpu
from kfp_sagemaker.aws.validation.built_in_rules import (
    built_in_of,
    hyperparameters_of,
    own_program_fields,
)
from kfp_sagemaker.aws.validation.constraints import Violation
from kfp_sagemaker.aws.validation.instance_rules import alternatives
from kfp_sagemaker.aws.validation.parts import RequestPart
from kfp_sagemaker.aws.xgboost_image import channels, hyperparameters
from kfp_sagemaker.aws.xgboost_image.versions import ImageVersion, known_version

WOULD_FAIL = "built-in XGBoost would fail."

_NOT_LIBSVM = re.compile(r"\.(csv|tsv|parquet|pq)$", re.IGNORECASE)


def algorithm_version(job: RequestPart) -> ImageVersion | None:
    """The image's version, if the job runs XGBoost's own algorithm from an image whose source is known."""
    image = job["AlgorithmSpecification"]["TrainingImage"]
    if built_in_of(image) != "xgboost" or any(own_program_fields(job)):
        return None
    return known_version(image.value)


def mode_fields(job: RequestPart) -> list[RequestPart]:
    """The fields that `algorithm_version` looks at."""
    return [job["AlgorithmSpecification"]["TrainingImage"], *own_program_fields(job)]


def fixed_hyperparameters(
    job: RequestPart, *related: RequestPart, tuned: Collection[str] = ()
) -> Iterator[Violation]:
    """Checks the values that the request gives. `tuned` names the further ones that each trial will get."""
    if not (version := algorithm_version(job)):
        return
    given = hyperparameters_of(job)
    related = (*mode_fields(job), *related)
    for fault in hyperparameters.faults(given.otherwise({}), version, tuned):
        yield given.refusal(f"{WOULD_FAIL} {fault}", *related, rule="xgboost-hyperparameter")
    needs_gpu = hyperparameters.needs_gpu(given["tree_method"].value, version)
    for instance_type in alternatives(job, "InstanceType"):
        if needs_gpu and not has_gpu(instance_type.value):
            message = f"tree_method gpu_hist needs a GPU, and {instance_type.value} has none. Use hist."
            yield given.refusal(
                f"{WOULD_FAIL} {message}", instance_type, *related, rule="xgboost-hyperparameter"
            )
    if (objective := given[hyperparameters.OBJECTIVE]).is_given:
        yield from validation_channel(job, objective)


def validation_channel(job: RequestPart, objective: RequestPart) -> Iterator[Violation]:
    """The image measures every objective on the validation channel, and reports none without it."""
    listed = job["InputDataConfig"]
    if not any(channel["ChannelName"].value == "validation" for channel in listed):
        message = f"no trial would report {objective.value}. Add a channel called validation."
        yield listed.refusal(message, objective, *mode_fields(job), rule="xgboost-channel")


def data(job: RequestPart) -> Iterator[Violation]:
    """Checks the channels. `built_in_rules` reports a missing `train`."""
    if not (version := algorithm_version(job)):
        return
    listed, job_mode = job["InputDataConfig"], job["AlgorithmSpecification"]["TrainingInputMode"]
    related = (job_mode, *mode_fields(job))
    for channel in listed:
        name, mode = channel["ChannelName"].value, (channel["InputMode"] or job_mode).value
        if fault := channels.fault(name, channel["ContentType"].value, mode, version):
            yield listed.refusal(f"{WOULD_FAIL} {fault}", *related, rule="xgboost-channel")
    # The image reads the validation channel in the format of `train`, so only that one's type matters.
    for channel in listed:
        if channel["ChannelName"].value == "train" and not channel["ContentType"].is_given:
            yield from _untyped(channel, listed, related)


def _untyped(
    train: RequestPart, listed: RequestPart, related: Collection[RequestPart]
) -> Iterator[Violation]:
    source = train["DataSource"]["S3DataSource"]
    uri, related = source["S3Uri"].otherwise(""), (source["S3Uri"], *related)
    cause = "The channel train has no ContentType, so built-in XGBoost reads it as libsvm"
    if source["S3DataType"].value == "S3Prefix" and (found := _NOT_LIBSVM.search(uri)):
        wanted = "text/csv" if found[1].lower() in ("csv", "tsv") else "application/x-parquet"
        message = f"{cause}, and would fail on a {found[0]} file. Give it the ContentType {wanted}."
        yield listed.refusal(message, *related, rule="xgboost-channel")
    elif "libsvm" not in uri.lower():
        message = f"{cause}. Give its ContentType, such as text/csv or text/libsvm."
        yield listed.warning(message, *related, rule="xgboost-content-type")
