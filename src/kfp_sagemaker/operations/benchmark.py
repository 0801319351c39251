"""Repeats a training job with different seeds, and scores its time to train by MLPerf's rule."""

import logging
import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import chain
from statistics import fmean
from typing import Annotated, Any

from pydantic import BeforeValidator

from kfp_sagemaker.aws.client.session import Aws, AwsError
from kfp_sagemaker.aws.resources.failures import JobFailedError
from kfp_sagemaker.aws.resources.jobs import PlannedJob
from kfp_sagemaker.aws.resources.kinds import TRAINING
from kfp_sagemaker.aws.resources.log_end import host_of
from kfp_sagemaker.aws.resources.logs import Listener
from kfp_sagemaker.aws.resources.names import generated_name
from kfp_sagemaker.aws.resources.resource import Description
from kfp_sagemaker.aws.resources.results import billable_seconds
from kfp_sagemaker.aws.resources.series import RunNext, has_choice, job_series
from kfp_sagemaker.bootstrap import needs
from kfp_sagemaker.core.errors import ServiceError
from kfp_sagemaker.core.input_traits import Group, Role
from kfp_sagemaker.core.inputs import option
from kfp_sagemaker.core.values import as_text
from kfp_sagemaker.metrics.mlperf import rules
from kfp_sagemaker.metrics.mlperf.records import read_log
from kfp_sagemaker.metrics.mlperf.run import NO_RECORDS, TimedRun, summarise
from kfp_sagemaker.operations.training.buckets import require_buckets
from kfp_sagemaker.operations.training.inputs import TrainInputs
from kfp_sagemaker.operations.training.request import check_script, draft_training, fit_to_image
from kfp_sagemaker.operations.training.rights import series_rights
from kfp_sagemaker.report.benchmark import BenchmarkReport, TimedJob
from kfp_sagemaker.step import examples
from kfp_sagemaker.step.artifacts import Html, with_report
from kfp_sagemaker.step.budget import check_budget
from kfp_sagemaker.step.creation import finish_job
from kfp_sagemaker.step.definition import Operation, Outputs, Usage, output
from kfp_sagemaker.step.first_defaults import DefaultedFields
from kfp_sagemaker.step.inputs import Map
from kfp_sagemaker.step.plan import Plan, Planner
from kfp_sagemaker.step.rights import execution_role
from kfp_sagemaker.step.rights.grants import Grants
from kfp_sagemaker.step.rights.view import StepView
from kfp_sagemaker.step.short_forms import s3_location

log = logging.getLogger(__name__)

_NO_CHECKPOINTS = "Leave it blank: a run that resumed from a checkpoint would look fast."


class _BenchmarkInputs(TrainInputs):
    runs: int = option(5, "How many runs to make.", ge=rules.FEWEST_RUNS, le=100, role=Role.COST)
    parallel: int = option(
        1, "How many of them run at once, as far as the quota allows.", ge=1, role=Role.COST
    )
    seed: int = option(0, "The first run's seed. Each later run takes the next number.", ge=0)
    seed_parameter: str = option("seed", "The hyperparameter that gives the program its seed.")
    checkpoint_config: Annotated[Map, BeforeValidator(s3_location("S3Uri"))] = option(
        {}, _NO_CHECKPOINTS, takes_uri=True, role=Role.SIDE_OUTPUT, group=Group.SPOT
    )
    checkpoint_prefix: str = option("", _NO_CHECKPOINTS, role=Role.SIDE_OUTPUT, group=Group.SPOT)
    hourly_price: float = option(
        0.0,
        "The on-demand price of one instance for an hour, in any currency. 0 gives no cost.",
        ge=0,
        le=1e12,
    )


class _BenchmarkOutputs(Outputs):
    minutes: float = output("The time to train: the mean of the runs, without the fastest and the slowest.")
    runs: list[dict[str, Any]] = output(
        "Each run's job name, seed, status, minutes, billable seconds and cost."
    )
    billable_seconds: int = output("The seconds billed for all the runs, summed over the instances.")
    cost: float = output("What all the runs cost at `hourly_price`, or 0 without one.")
    cost_to_train: float = output("The mean cost of the runs that make up `minutes`, or 0 without a price.")
    report: Html = output("Each run's time and accuracy curve, and where the time went.")


@dataclass(frozen=True)
class _PlannedRuns:
    jobs: tuple[PlannedJob, ...]
    first_seed: int
    hourly_price: float
    parallel: int


def _plan(inputs: _BenchmarkInputs, planner: Planner) -> Plan[_PlannedRuns] | None:
    for name, is_given in (
        ("checkpoint_config", inputs.checkpoint_config),
        ("checkpoint_prefix", inputs.checkpoint_prefix),
        ("request_overrides", inputs.request_overrides.get("CheckpointConfig")),
    ):
        if is_given:
            planner.refuse(
                "a run that resumed from a checkpoint would look fast. Leave checkpoints out.", name
            )
    seed = _first_seed(inputs)
    if as_text(inputs.hyperparameters.get(inputs.seed_parameter, seed)) != str(seed):
        planner.refuse(
            f"each run gets its own {inputs.seed_parameter!r}. Give the first one as the input seed alone.",
            *("hyperparameters", "seed", "seed_parameter"),
        )
    seeded = inputs.hyperparameters | {inputs.seed_parameter: str(seed)}
    draft, script_mode = draft_training(inputs.model_copy(update={"hyperparameters": seeded}), planner)
    given_name, policy = finish_job(inputs, draft, TRAINING, is_template=True)
    check_script(inputs, draft, script_mode)
    planner.defaults.drop_unfit_volume_key(draft.request)
    script_mode.share_code_channel(draft.request)
    shared = {key: value for key, value in draft.request.items() if key != TRAINING.name_field}
    defaulted = DefaultedFields.of(inputs, draft)
    fit_to_image(draft, script_mode)
    first = PlannedJob(TRAINING, draft.checked(), policy)
    check_budget(inputs, planner, first.create.request, inputs.runs)
    if not planner.faults and has_choice(first):
        draft.live_fields["ResourceConfig"] = "has only the type that the first run got, in the later runs"
        if inputs.hourly_price:
            message = "it is the price of one type, and there are several. Give one type, or no price."
            planner.refuse(message, "hourly_price", "instance_type")
    if planner.faults:
        return None  # Each fault is then told once, not once for every run.
    if not policy.generated and len(last := f"{given_name}-run{inputs.runs}") > TRAINING.name_limit:
        planner.refuse(
            f"{last} would have more than {TRAINING.name_limit} characters. Shorten it.", "job_name"
        )
        return None
    jobs = []
    for index in range(inputs.runs):
        own_seed = {inputs.seed_parameter: str(seed + index)}
        draft.request = shared | {"HyperParameters": shared.get("HyperParameters", {}) | own_seed}
        name = f"{given_name}-run{index + 1}"
        if policy.generated:
            prefix = f"{inputs.name_prefix or 'benchmark'}-run{index + 1}"
            name = generated_name(
                prefix, TRAINING.name_limit, inputs.keys, defaulted.for_naming(draft.request)
            )
        draft.request[TRAINING.name_field] = name
        fit_to_image(draft, script_mode)
        jobs.append(PlannedJob(TRAINING, draft.checked(), policy))
    return Plan(_PlannedRuns(tuple(jobs), seed, inputs.hourly_price, inputs.parallel))


def _first_seed(inputs: _BenchmarkInputs) -> int:
    """The input `seed`, or else the seed among the hyperparameters, which often come from `train`."""
    own = as_text(inputs.hyperparameters.get(inputs.seed_parameter, ""))
    return inputs.seed or (int(own) if re.fullmatch("[0-9]{1,19}", own) else 0)


def _run(series: _PlannedRuns, aws: Aws) -> _BenchmarkOutputs:
    require_buckets(aws, series.jobs[0].create.request, "")
    with job_series(aws, series.jobs, series.parallel) as run_next:
        return _time_series(series, aws, run_next)


def _time_series(series: _PlannedRuns, aws: Aws, run_next: RunNext) -> _BenchmarkOutputs:
    timed: list[TimedJob] = []
    seed, runs, dropped = series.first_seed, len(series.jobs), 1
    for index, planned in enumerate(series.jobs):
        job, run, failure = _time_job(aws, run_next)
        seconds = billable_seconds(job)
        timed.append(TimedJob(job, seed + index, run, seconds, seconds / 3600 * series.hourly_price))
        log.info("Run %d of %d: %s.", index + 1, runs, timed[-1].outcome)
        if runs == rules.runs_needed(run.benchmark):
            dropped = rules.dropped_at_each_end(run.benchmark)
        if reason := _why_give_up(timed, failure, dropped):
            message, place = f"{reason}\n{failure or ''}".strip(), planned.create.request["OutputDataConfig"]
            report = BenchmarkReport(timed, rules.Score(None), reason)
            raise with_report(aws, message, place, job[TRAINING.name_field], report)
    score = rules.score([one.minutes for one in timed], dropped=dropped)
    assert score.minutes is not None  # A set that cannot have one was given up above.
    if runs < (needed := rules.runs_needed(timed[0].run.benchmark) or 0):
        log.warning("Too few runs for an official score: %s needs %d.", timed[0].run.benchmark, needed)
    return _BenchmarkOutputs(
        minutes=score.minutes,
        runs=[one.summary() | {"counted": index in score.counted} for index, one in enumerate(timed)],
        billable_seconds=sum(one.billable_seconds for one in timed),
        cost=sum(one.cost for one in timed),
        cost_to_train=fmean(timed[index].cost for index in score.counted),
        report=Html(BenchmarkReport(timed, score)),
    )


def _time_job(aws: Aws, run_next: RunNext) -> tuple[Description, TimedRun, JobFailedError | None]:
    lines_by_host: dict[str, list[str]] = defaultdict(list)

    def keep_records(stream: str, events: list[dict[str, Any]]) -> None:
        lines_by_host[host_of(stream)] += [event["message"] for event in events if ":::" in event["message"]]

    try:
        job, failure = run_next(keep_records), None
    except JobFailedError as error:
        job, failure = error.description, error
    else:
        lines_by_host.clear()
        _read_whole_log(aws, job, keep_records)
    # Hosts' clocks differ, so one host's records give the time: the first that started a run.
    runs = [summarise(read_log(lines)) for _, lines in sorted(lines_by_host.items())] or [
        summarise(read_log([]))
    ]
    run = next((run for run in runs if run.started is not None), runs[0])
    if run.minutes is None and not failure:  # One host may log the start, and another the stop.
        run = summarise(read_log(chain.from_iterable(lines_by_host.values())))
    return job, run, failure


def _read_whole_log(aws: Aws, job: Description, listener: Listener) -> None:
    """CloudWatch delivers late, and a line that is missing may be the last rank's run_stop."""
    from kfp_sagemaker.aws.resources.job_metrics import MetricLog  # Late, or it delays the Create call.

    whole = MetricLog(aws, TRAINING, job[TRAINING.name_field], [], listener, expects_lines=True)
    try:
        whole.read_to_the_end(job, {})
    except AwsError as error:
        raise ServiceError(
            f"benchmark takes its times from the job's log, which it cannot read. {error}"
        ) from None


def _why_give_up(timed: list[TimedJob], failure: JobFailedError | None, tolerated: int) -> str:
    """Why the runs still to come would be paid for in vain, or nothing."""
    last = timed[-1]
    if last.job["TrainingJobStatus"] == "Stopped" and last.job.get("SecondaryStatus") != "MaxRuntimeExceeded":
        return "The benchmark ends, because one of its runs was stopped."
    if last.run.started is None:
        if failure:
            return "The benchmark ends, because a run failed before its run_start."
        lacks = "has no run_start record" if last.run.format else NO_RECORDS
        return (
            f"The log of {last.name} {lacks}. `kfp-sagemaker mlperf logger` prints a logger for the program."
        )
    failed = [f"{one.name}: {one.status}" for one in timed if one.minutes is None]
    if len(failed) > tolerated:
        listed = ", ".join(failed)
        return (
            f"There is no score: {len(failed)} runs did not converge ({listed}); MLPerf allows {tolerated}."
        )
    return ""


def _rights(step: StepView) -> Grants:
    return series_rights(step, "benchmark")


OPERATION = Operation(
    "SageMaker - Benchmark",
    _plan,
    _run,
    Usage(
        examples.JOB
        | {"image": "kfp-sagemaker-time-to-train", "runs": 3}
        | {"model_artifact_path": examples.MODELS},
        often=f"hourly_price hyperparameters {examples.CODE_INPUTS} channels",
        own_title="The runs",
    ),
    rights=_rights,
    execution_rights=execution_role.for_job,
    creates=(TRAINING,),
    many_jobs=True,
    libraries=(*needs.SCRIPTS, *needs.REPORTS),
)
