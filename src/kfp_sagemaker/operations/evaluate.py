"""Scores a new model and a baseline, such as the live model, with one script on the same data.

Each model gets a processing job of its own. The script finds the unpacked model in `SM_MODEL_DIR` and the
data in `SM_CHANNEL_NAME`, and prints its metrics.
"""

import itertools
import logging
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import BeforeValidator

from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.aws.resources.jobs import PlannedJob, run_job
from kfp_sagemaker.aws.resources.kinds import MODEL, MODEL_VERSION, PROCESSING
from kfp_sagemaker.aws.resources.model_files import WHY_NO_URI
from kfp_sagemaker.aws.resources.names import attempt_name, digest
from kfp_sagemaker.aws.resources.resource import Resource, find
from kfp_sagemaker.aws.resources.stopping import guarding
from kfp_sagemaker.bootstrap import needs
from kfp_sagemaker.core.errors import Error, ServiceError, quoted
from kfp_sagemaker.core.input_traits import Group, Role
from kfp_sagemaker.core.inputs import REQUIRED, option
from kfp_sagemaker.core.unknown import FROM_OUR_STEP, UNKNOWN
from kfp_sagemaker.metrics.scan.definitions import expand
from kfp_sagemaker.metrics.stored import UNSCORED
from kfp_sagemaker.operations.processing import scoring_job
from kfp_sagemaker.operations.processing.inputs import CLUSTER, ProcessingJobInputs
from kfp_sagemaker.operations.processing.request import put_image, put_script
from kfp_sagemaker.operations.processing.scoring_job import KEEP_CODE, JobRecord, ScoredModel
from kfp_sagemaker.operations.serving.model_rights import beside_the_model
from kfp_sagemaker.report.evaluation import EvaluationReport, Scoring
from kfp_sagemaker.step import examples, short_forms
from kfp_sagemaker.step.artifacts import Html, Scores
from kfp_sagemaker.step.budget import check_budget
from kfp_sagemaker.step.creation import finish_job, put_vpc
from kfp_sagemaker.step.defaults_format import value_at
from kfp_sagemaker.step.definition import Operation, Outputs, Usage, output
from kfp_sagemaker.step.draft import RequestDraft
from kfp_sagemaker.step.inputs import Map, MetricDefinitions, Words
from kfp_sagemaker.step.plan import Plan, Planner
from kfp_sagemaker.step.rights import execution_role
from kfp_sagemaker.step.rights.grants import Grants
from kfp_sagemaker.step.rights.jobs import run_jobs
from kfp_sagemaker.step.rights.view import StepView
from kfp_sagemaker.step.script import Script, read_script

log = logging.getLogger(__name__)

_NAME_PREFIX = "evaluate"
_BASELINE_SUFFIX = "-baseline"
_ENTRYPOINT = "AppSpecification.ContainerEntrypoint"
# Overrides go to both jobs. With one of these, both would score one model, or share a name or a folder.
_FIXED_FIELDS = ("ProcessingInputs", "ProcessingOutputConfig", PROCESSING.name_field)


class _EvaluateInputs(ProcessingJobInputs):
    model_artifact_url: str = option(
        REQUIRED, "The new model: the S3 URI of model.tar.gz, or of a folder of files.", role=Role.MODEL
    )
    # Not Role.MODEL, which would let it decide the staging folder.
    baseline_artifact_url: str = option(
        "", "The model to compare with, such as the output of `get_model`. Blank means none.", role=Role.DATA
    )
    data: Annotated[Map, BeforeValidator(short_forms.named_data)] = option(
        {},
        "A map from NAME to an S3 URI, whose files the script finds in `SM_CHANNEL_NAME`. "
        "A lone URI is `SM_CHANNEL_DATA`.",
        role=Role.DATA,
        takes_uri=True,
    )
    metric_definitions: MetricDefinitions = option(
        REQUIRED, "A map from metric name to a regex whose first group is the value, or a preset."
    )
    container_entrypoint: Words = option(
        [],
        "A command of the image that scores a model, in place of `entry_point`.",
        role=Role.FOR_PROGRAM,
        group=Group.PROGRAM,
    )
    container_arguments: Words = option(
        [],
        "The arguments of the script or the command. Both jobs get the same.",
        role=Role.FOR_PROGRAM,
        to="AppSpecification.ContainerArguments",
        group=Group.PROGRAM,
    )


class _EvaluateOutputs(Outputs):
    metrics: dict[str, float] = output("The new model's metrics.")
    baseline_metrics: dict[str, float] = output("The baseline's, for `gate`. Empty only if there is none.")
    job_name: str = output("The processing job that scored the new model.")
    baseline_job_name: str = output("The one that scored the baseline, or blank.")
    scores: Scores = output("The new model's metrics as an artifact, by which KFP compares runs.")
    report: Html = output("Both models' metrics, side by side.")


@dataclass(frozen=True)
class _PlannedScoring:
    job: PlannedJob
    model_uri: str

    @property
    def job_name(self) -> str:
        return str(self.job.create.request[PROCESSING.name_field])


@dataclass(frozen=True)
class _PlannedEvaluation:
    new: _PlannedScoring
    baseline: _PlannedScoring | None
    definitions: tuple[dict[str, str], ...]
    data_uris: dict[str, str]


def plan_evaluation(inputs: _EvaluateInputs, planner: Planner) -> Plan[_PlannedEvaluation]:
    script = read_script(inputs.entry_point, inputs.source_dir, planner)
    _check_inputs(inputs, script, planner)
    definitions = []
    with planner.reading("metric_definitions"):
        if not (definitions := expand(inputs.metric_definitions)):
            planner.refuse('name at least one metric, as in {"auc": "name=value"}.', "metric_definitions")
    named = inputs.model_copy(update={"name_prefix": inputs.name_prefix or _NAME_PREFIX})
    new, baseline = _plan_scoring(named, "model_artifact_url", script, planner), None
    if inputs.baseline_artifact_url:
        baseline = _plan_scoring(_named_for_baseline(named), "baseline_artifact_url", script, planner)
    check_budget(inputs, planner, new.job.create.request, jobs=2 if baseline else 1)
    data_uris = {name: channel["S3Uri"] for name, channel in inputs.data.items()}
    preview = {"job_name": new.job_name, "baseline_job_name": baseline.job_name if baseline else ""}
    return Plan(_PlannedEvaluation(new, baseline, tuple(definitions), data_uris), preview)


def _check_inputs(inputs: _EvaluateInputs, script: Script | None, planner: Planner) -> None:
    if script and inputs.container_entrypoint:
        planner.refuse("entry_point names the program too. Keep one.", "container_entrypoint", "entry_point")
    elif not script and not inputs.container_entrypoint:
        ways = ("entry_point", "source_dir", "container_entrypoint")
        planner.refuse("name the script that scores a model.", *ways)
    for name in ("model_artifact_url", "baseline_artifact_url"):
        if (uri := getattr(inputs, name)) in WHY_NO_URI:
            planner.refuse(f"there is a model, but it cannot be scored. {WHY_NO_URI[uri]}", name)
        elif uri and not uri.startswith("s3://"):
            planner.refuse(f"{quoted(uri)} is no S3 URI. It looks like s3://BUCKET/PATH/model.tar.gz.", name)
    scoring_job.check_channel_names(inputs.data, planner)
    overrides = inputs.request_overrides
    fixed = [field for field in _FIXED_FIELDS if field in overrides]
    if isinstance(program := overrides.get("AppSpecification"), dict) and "ContainerEntrypoint" in program:
        fixed.append(_ENTRYPOINT)
    for field in fixed:
        planner.refuse(f"the step sets {field} for each of its jobs. Take it out.", "request_overrides")


def _named_for_baseline(inputs: _EvaluateInputs) -> _EvaluateInputs:
    """Gives the baseline's job a name of its own, even where both models are the same."""
    name = inputs.job_name
    if len(name) + len(_BASELINE_SUFFIX) > PROCESSING.name_limit:
        name = name[:50] + digest(name)[:4]
    names = {
        "job_name": name + _BASELINE_SUFFIX if name else "",
        "name_prefix": inputs.name_prefix + _BASELINE_SUFFIX,
        "step_key": inputs.step_key + _BASELINE_SUFFIX,  # A long prefix is cut, but this is always hashed.
    }
    return inputs.model_copy(update=names)


def _plan_scoring(
    inputs: _EvaluateInputs, model_input: str, script: Script | None, planner: Planner
) -> _PlannedScoring:
    """Drafts the job for the model that the input `model_input` names."""
    model = ScoredModel.at(getattr(inputs, model_input), model_input, planner)
    draft = RequestDraft(planner, PROCESSING.create)
    draft.take(inputs)
    draft.request.pop("ProcessingOutputConfig", None)  # The job has no output. The key is for its code.
    draft.put(f"{CLUSTER}.InstanceCount", 1, "request_overrides")
    put_vpc(draft, "NetworkConfig.VpcConfig", inputs.vpc_security_group_ids, inputs.vpc_subnets)
    put_image(inputs, planner, draft)

    without_code = model_input == "baseline_artifact_url" and model.has_serving_code
    if without_code:
        draft.live_fields["Environment"] = f"gets {KEEP_CODE} if the new model has a folder `code` too"
    wrapper = scoring_job.wrapper_for(model, without_code=without_code)
    draft.put(_ENTRYPOINT, [*wrapper, *inputs.container_entrypoint], "container_entrypoint", model_input)
    code = put_script(script, inputs, draft, wrapper) if script else []
    scoring_job.put_inputs(draft, model, inputs.data, code)
    variables = scoring_job.variables_for(model, inputs.data)
    draft.put("Environment", variables | inputs.environment, "environment")

    _, policy = finish_job(inputs, draft, PROCESSING)
    for name, value in variables.items():
        if value_at(draft.request, f"Environment.{name}") != value:
            source = "environment" if name in inputs.environment else "request_overrides"
            planner.refuse(f"the step sets {name} itself. Leave it as it is.", source)
    return _PlannedScoring(PlannedJob(PROCESSING, draft.checked(), policy), model.uri)


def evaluate(planned: _PlannedEvaluation, aws: Aws) -> _EvaluateOutputs:
    with guarding(_left_running(aws, planned.baseline), planned.new.job.policy.on_cancel):
        log.info("Scoring the new model, %s", planned.new.model_uri)
        new, record = _score(aws, planned.new, planned.definitions)
        if new.metrics in ({}, UNSCORED):
            raise ServiceError(
                f"The processing job {new.job_name} printed no usable value that metric_definitions finds. "
                "Have the script print a finite number, as in auc=0.93, or correct the regex."
            )
    baseline = None
    if planned.baseline:
        baseline = _score_baseline(aws, planned.baseline, planned.definitions, new, record)
    else:
        log.info("There is no baseline to score.")
    for name, value in new.metrics.items():
        against = f", and the baseline's is {baseline.metrics[name]:g}" if baseline else ""
        log.info("%s is %g%s.", name, value, against)
    return _EvaluateOutputs(
        metrics=new.metrics,
        baseline_metrics=baseline.metrics if baseline else {},
        job_name=new.job_name,
        baseline_job_name=baseline.job_name if baseline else "",
        scores=Scores(new.metrics),
        report=Html(EvaluationReport(new, baseline, planned.data_uris)),
    )


def _left_running(aws: Aws, baseline: _PlannedScoring | None) -> list[Resource]:
    """The baseline's job, if an earlier attempt has left it running. A cancellation has to reach it."""
    if not baseline or not baseline.job.policy.resumable:
        return []
    names = (attempt_name(baseline.job_name, number, PROCESSING.name_limit) for number in itertools.count(1))
    while job := find(aws, PROCESSING, name := next(names)):
        if job[PROCESSING.status_field] == "InProgress":
            return [Resource(aws, PROCESSING, {PROCESSING.name_field: name}, ours=True, sent=True)]
    return []


def _score(
    aws: Aws, planned: _PlannedScoring, definitions: tuple[dict[str, str], ...]
) -> tuple[Scoring, JobRecord]:
    from kfp_sagemaker.aws.resources.job_metrics import processing_metrics  # Late: it is slow to import.

    job = run_job(aws, planned.job)
    name = job[PROCESSING.name_field]
    scoring = Scoring(planned.model_uri, name, processing_metrics(aws, job, definitions))
    return scoring, JobRecord.from_exit_message(job.get("ExitMessage", ""))


def _score_baseline(
    aws: Aws,
    planned: _PlannedScoring,
    definitions: tuple[dict[str, str], ...],
    new: Scoring,
    new_record: JobRecord,
) -> Scoring:
    """Scores the baseline, and raises unless its metrics can be compared with the new model's."""
    log.info("Scoring the baseline, %s", planned.model_uri)
    if new_record.has_code and "Environment" in planned.job.create.live_fields:
        planned = _keeping_its_code(planned)
    try:
        baseline, record = _score(aws, planned, definitions)
    except Error as error:
        raise ServiceError(
            f"The baseline {planned.model_uri} could not be scored, so there is nothing to compare with. "
            f"The script must be able to load both models, and the job's role to read both.\n{error}"
        ) from None
    if record.data_checksum != new_record.data_checksum:
        raise ServiceError(
            f"The data changed between the jobs {new.job_name} and {baseline.job_name}, so their metrics "
            "cannot be compared. Give data that nothing writes to meanwhile, and start a new run."
        )
    if missing := [name for name in new.metrics if name not in baseline.metrics]:
        raise ServiceError(
            f"The script gave {', '.join(missing)} for the new model, but not for the baseline. "
            f"See the log of {baseline.job_name}, and have it print the same metrics for both."
        )
    return baseline


def _keeping_its_code(planned: _PlannedScoring) -> _PlannedScoring:
    create = planned.job.create
    request = create.filled(Environment=create.request["Environment"] | {KEEP_CODE: "1"})
    return replace(planned, job=replace(planned.job, create=replace(create, _request=request)))


def _with_own_baseline(step: StepView) -> StepView:
    """In a pipeline that makes models, takes a baseline that is not known for one of an earlier run.

    Otherwise the job's role would be allowed to read all of S3.
    """
    makes_models = step.creators_of(MODEL) or step.creators_of(MODEL_VERSION)
    if makes_models and step.text("baseline_artifact_url") == UNKNOWN:
        return replace(step, inputs=step.inputs | {"baseline_artifact_url": FROM_OUR_STEP})
    return step


def _execution_rights(step: StepView) -> Grants:
    yield from execution_role.for_job(_with_own_baseline(step))


def _rights(step: StepView) -> Grants:
    step = _with_own_baseline(step)
    yield from run_jobs(step, _NAME_PREFIX)
    if step.has(Role.SCRIPT) and not step.text(Role.CODE).startswith("s3://"):
        folder = beside_the_model(step, "source/")
        yield from step.s3("ListBucket GetObject PutObject", step.staging_folders(), folder)
    # To tell an archive from a folder, where the URI's ending does not.
    yield from step.s3("GetObject", step.uris("model_artifact_url", "baseline_artifact_url"))


# An example has no file of its own, so its program comes as arguments, one for each line.
_EXAMPLE_COMMAND = [
    *("python3", "-c", "import sys; exec('; '.join(sys.argv[1:]))"),
    "import numpy, os, pickle",
    "rows = numpy.loadtxt(os.environ['SM_CHANNEL_DATA'] + '/digits.csv', delimiter=',')",
    "model = pickle.load(open(os.environ['SM_MODEL_DIR'] + '/model.pickle', 'rb'))",
    "print('accuracy =', model.score(rows[:, 1:] / 16, rows[:, 0]))",
]

OPERATION = Operation(
    "SageMaker - Evaluate",
    plan_evaluation,
    evaluate,
    Usage(
        {"role": examples.PROGRAM["role"], "framework": "sklearn", "framework_version": "1.2-1"}
        | {"container_entrypoint": _EXAMPLE_COMMAND}
        | {"model_artifact_url": examples.TRAINED_MODEL, "data": f"{examples.BUCKET}/digits/validation"}
        | examples.ACCURACY,
        often="baseline_artifact_url source_dir entry_point",
        after=("process", "train"),
    ),
    rights=_rights,
    execution_rights=_execution_rights,
    creates=(PROCESSING,),
    many_jobs=True,
    libraries=(*needs.SCRIPTS, *needs.REPORTS),
)
