"""The rules of a training job, which are also those of a tuning job's definition of its trials."""

import re
from collections.abc import Iterator

from kfp_sagemaker.aws.validation import account_rules, instance_rules, xgboost_rules
from kfp_sagemaker.aws.validation.built_in_rules import built_in, hyperparameters_of
from kfp_sagemaker.aws.validation.constraints import Violation
from kfp_sagemaker.aws.validation.parts import RequestPart, repeated
from kfp_sagemaker.core.errors import near_miss

MAX_TRAINING_SECONDS = 28 * 86400
_PROFILING_INTERVALS = (100, 200, 500, 1000, 5000, 60000)


def _algorithm(job: RequestPart) -> Iterator[Violation]:
    algorithm = job["AlgorithmSpecification"]
    image, name = algorithm["TrainingImage"], algorithm["AlgorithmName"]
    if bool(image) == bool(name) and not job["ServerlessJobConfig"]:
        yield image.refusal("give either an image or an algorithm name.", name, rule="image-or-algorithm")
    access_mode = algorithm["TrainingImageConfig"]["TrainingRepositoryAccessMode"]
    yield from account_rules.registry(image, access_mode, job["VpcConfig"])
    yield from account_rules.isolation(image, job["EnableNetworkIsolation"])


def _code(job: RequestPart) -> Iterator[Violation]:
    isolation, location = job["EnableNetworkIsolation"], hyperparameters_of(job)["sagemaker_submit_directory"]
    # The SageMaker SDK writes the location in JSON's quotes.
    if isolation and location.otherwise("").strip('"').startswith("s3://"):
        message = (
            "an isolated container cannot download the code that sagemaker_submit_directory names in S3. "
            "Bring it as a channel, as source_dir and entry_point do, or turn network isolation off."
        )
        yield isolation.refusal(message, location, rule="code-isolation")


def _metric_definitions(job: RequestPart) -> Iterator[Violation]:
    definitions = job["AlgorithmSpecification"]["MetricDefinitions"]
    for definition in definitions:
        try:
            if re.compile(definition["Regex"].value).groups:
                continue
            problem = "has no group. Put parentheses around the number"
        except (re.error, OverflowError) as error:
            problem = f"is not valid: {error}"
        yield definitions.refusal(
            f"the regex of {definition['Name'].value!r} {problem}.", rule="metric-regex"
        )


def _resources(job: RequestPart) -> Iterator[Violation]:
    plain, flexible = job["ResourceConfig"], job["HyperParameterTuningResourceConfig"]
    if plain and flexible:
        message = "AWS takes it in place of ResourceConfig, and does not say which one wins. Remove one."
        yield flexible.warning(message, plain, rule="resource-configs")
    if not job["ServerlessJobConfig"]:
        yield from instance_rules.cluster(flexible if flexible and not plain else plain)
    size = plain["VolumeSizeInGB"]
    for instance_type in (each["InstanceType"] for each in (plain, *plain["InstancePreferences"])):
        if instance_type and not size and not instance_rules.has_local_disks(instance_type):
            message = f"{instance_type.value} has no disk of its own, so AWS needs one. Give its size."
            yield size.refusal(message, instance_type, rule="volume-required")
            break


def _spot(job: RequestPart) -> Iterator[Violation]:
    spot, resources = job["EnableManagedSpotTraining"], job["ResourceConfig"]
    run, wait = (job["StoppingCondition"][key] for key in ("MaxRuntimeInSeconds", "MaxWaitTimeInSeconds"))
    seconds = run.otherwise(86400)
    if seconds > MAX_TRAINING_SECONDS:
        message = f"a job may run 28 days ({MAX_TRAINING_SECONDS} s) at most. Lower it."
        yield run.refusal(message, rule="max-run-time")
    if not spot:
        if wait.is_given:
            yield wait.refusal("it is only for spot training. Remove it.", spot, rule="spot-wait")
        return
    if wait.otherwise(0) < seconds:
        message = f"spot training needs a wait at least as long as the run time. Set it to {seconds} or more."
        yield wait.refusal(message, spot, run, rule="spot-wait")
    if pool := resources["KeepAlivePeriodInSeconds"]:
        yield pool.refusal(
            "spot instances cannot stay in a warm pool. Drop one.", spot, rule="spot-warm-pool"
        )
    if preferences := resources["InstancePreferences"]:
        message = "AWS refuses them for spot training. Drop one."
        yield preferences.refusal(message, spot, rule="instance-preferences")


def _channels(job: RequestPart) -> Iterator[Violation]:
    job_mode, vpc = job["AlgorithmSpecification"]["TrainingInputMode"], job["VpcConfig"]
    for name in repeated(channel["ChannelName"] for channel in job["InputDataConfig"]):
        yield name.refusal("another channel has this name. Rename one.", rule="duplicate-name")
    for channel in job["InputDataConfig"]:
        mode, source = (channel["InputMode"] or job_mode).value, channel["DataSource"]
        if source.is_given and not source:
            message = "the channel has no data source. Give it an S3DataSource."
            yield channel.refusal(message, rule="channel-source")
        elif len(source.members()) > 1:
            message = "AWS does not say which of several data sources a channel reads. Keep one."
            yield source.warning(message, rule="channel-sources")
        elif source["FileSystemDataSource"] and not vpc:
            message = "AWS reaches a file system only from a VPC. Give the job one."
            yield channel.refusal(message, vpc, rule="file-system-vpc")
        if mode == "FastFile" and source["S3DataSource"]["S3DataType"].otherwise("").endswith("ManifestFile"):
            message = "FastFile reads an S3Prefix only. Use File mode, or a prefix."
            yield channel.refusal(message, job_mode, rule="fast-file-manifest")
        for field in (channel["CompressionType"], channel["RecordWrapperType"]):
            if mode != "Pipe" and field.otherwise("None") != "None":
                message = f"AWS applies it in Pipe mode only, and this channel's is {mode}. Remove it."
                yield field.refusal(message, job_mode, rule="pipe-only")


def _channels_of_groups(job: RequestPart) -> Iterator[Violation]:
    """Checks the instance groups that the channels name as their readers."""
    groups = job["ResourceConfig"]["InstanceGroups"]
    known = [group["InstanceGroupName"].value for group in groups]
    readers = {
        channel["ChannelName"].value: source["InstanceGroupNames"]
        for channel in job["InputDataConfig"]
        if (source := channel["DataSource"]["S3DataSource"])
    }
    for channel, names in readers.items():
        if not names and any(readers.values()):
            message = (
                f"AWS needs instance groups on every channel or on none. Name those that read {channel!r}."
            )
            yield names.refusal(message, rule="channel-groups")
        for name in names:
            if name.value not in known:
                remedy = near_miss(name.value, known) or " Add it to ResourceConfig.InstanceGroups."
                yield name.refusal(
                    f"the job has no such instance group.{remedy}", groups, rule="channel-groups"
                )


def _debugger(job: RequestPart) -> Iterator[Violation]:
    rule_lists = [job["DebugRuleConfigurations"], job["ProfilerRuleConfigurations"]]
    if used := [field for field in (*rule_lists, job["DebugHookConfig"]) if field]:
        message = (
            "AWS has closed Debugger to new customers. Remove it, unless your account has used Debugger."
        )
        yield used[0].warning(message, rule="debugger")
    for name in repeated(rule["RuleConfigurationName"] for rules in rule_lists for rule in rules):
        yield name.refusal("another rule has this name. Rename one.", rule="duplicate-name")
    interval = job["ProfilerConfig"]["ProfilingIntervalInMilliseconds"]
    if interval and interval.value not in _PROFILING_INTERVALS:
        message = f"AWS takes only some intervals. Choose one of {_PROFILING_INTERVALS}."
        yield interval.refusal(message, rule="profiling-interval")


RULES = (
    _metric_definitions,
    _spot,
    _channels,
    _channels_of_groups,
    _algorithm,
    _code,
    _resources,
    built_in,
    xgboost_rules.data,
    _debugger,
)
# A tuning job's trials get further hyperparameters, so `range_rules` applies these to them.
SINGLE_JOB_RULES = (xgboost_rules.fixed_hyperparameters,)
