"""Constructs a convolutional network by EnvelopeNet, one job per iteration, and trains it.

It takes Katib's StudyJob as it is, and resumes after losing its pod.
"""

import logging
from collections.abc import Sequence
from typing import Any

from pydantic import PrivateAttr

from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.aws.resources.kinds import TRAINING
from kfp_sagemaker.aws.resources.resource import find
from kfp_sagemaker.bootstrap import needs
from kfp_sagemaker.core.input_traits import Group, Role, Source
from kfp_sagemaker.core.inputs import REQUIRED, option
from kfp_sagemaker.core.problems import Problems
from kfp_sagemaker.importers import import_study
from kfp_sagemaker.metrics.scan.definitions import expand
from kfp_sagemaker.metrics.stored import UNSCORED
from kfp_sagemaker.operations.searching.trials import PlannedSearch, plan_trials, run_trials, without_label
from kfp_sagemaker.operations.training.inputs import TrainInputs
from kfp_sagemaker.operations.training.request import training_image
from kfp_sagemaker.operations.training.rights import search_rights
from kfp_sagemaker.report.architecture import ArchitectureReport
from kfp_sagemaker.search.envelopenet.parsing import parse_envelopenet
from kfp_sagemaker.search.envelopenet.strategy import ARCHITECTURE_CHANNEL, Construction, Iteration
from kfp_sagemaker.search.envelopenet.study import EnvelopeNetStudy
from kfp_sagemaker.search.identity import identity_of
from kfp_sagemaker.search.trial import Proposal, Trial
from kfp_sagemaker.step import examples
from kfp_sagemaker.step.artifacts import Html, JsonRows
from kfp_sagemaker.step.budget import check_budget
from kfp_sagemaker.step.definition import Operation, Outputs, Usage, output
from kfp_sagemaker.step.inputs import Map
from kfp_sagemaker.step.plan import Plan, Planner
from kfp_sagemaker.step.rights import execution_role
from kfp_sagemaker.step.short_forms import hyperparameter_texts

log = logging.getLogger(__name__)


class _ArchitectureSearchInputs(TrainInputs):
    _study: EnvelopeNetStudy | None = PrivateAttr(default=None)  # None if it is faulty or not known yet.

    study: str = option(
        REQUIRED,
        "A Katib StudyJob for `nasenvelopenet`, or a study whose strategy is `envelopenet`.",
        document=True,
        role=Role.STUDY,
    )
    settings: Map = option(
        {}, 'Replaces settings of the study: `{"iterations": 3, "final_steps": 100000}`.', role=Role.COST
    )
    image: str = option(
        "",
        "The training image, which wins over the study's. containers/envelopenet builds one.",
        group=Group.PROGRAM,
        one_of="image",
    )
    job_name: str = option(
        "",
        "The search's name; one of this name and study is resumed. Blank generates a name.",
        group=Group.NAMES,
        per_step=True,
    )


class _ArchitectureSearchOutputs(Outputs):
    architecture: dict[str, Any] = output("The constructed network, as its architecture.json.")
    metrics: dict[str, float] = output("The metrics of its full training, `accuracy` among them.")
    model_artifact_url: str = output("The S3 URI of the fully trained model.")
    training_image: str = output("The image that trained it.")
    job_name: str = output("The search's name.")
    final_job_name: str = output("The training job of the full training.")
    billable_seconds: int = output("The seconds billed, summed over all trials and instances.")
    trials: JsonRows = output("Each trial's architecture, statistics and metrics, as a JSON list.")
    report: Html = output("Each iteration's network, with its energies and what was pruned.")


class _NarratedConstruction(Construction):
    """Logs what each trial led to, as the search goes on."""

    _told = 0

    def propose(self, trials: Sequence[Trial]) -> Proposal | None:
        proposal = super().propose(trials)
        if trials and trials[-1].state == "completed":
            for iteration in self.iterations(trials)[self._told :]:
                _narrate(iteration)
            self._told = len(trials)
        return proposal


def _narrate(iteration: Iteration) -> None:
    accuracy = iteration.trial.metrics.get("accuracy")
    log.info(
        "%s: depths %s, %s.%s",
        iteration.title,
        iteration.architecture.depths,
        "no accuracy" if accuracy is None else f"accuracy {accuracy:.4f}",
        f" Pruned: {', '.join(iteration.pruned)}." if iteration.pruned else "",
    )
    if accuracy is None:
        log.warning("The job %s did not end with a line like accuracy=0.93.", iteration.trial.job_name)


def plan_architecture_search(
    inputs: _ArchitectureSearchInputs, planner: Planner
) -> Plan[PlannedSearch] | None:
    if any(channel.get("ChannelName") == ARCHITECTURE_CHANNEL for channel in inputs.channels):
        planner.refuse(
            f"the search fills the channel {ARCHITECTURE_CHANNEL!r} itself. Rename yours.", "channels"
        )
    if (study := inputs._study) is None:
        return None
    strategy = _NarratedConstruction(study, hyperparameter_texts(inputs.hyperparameters))
    if "steps" in inputs.hyperparameters:
        planner.notes.append("The hyperparameter steps applies to every trial, the full training included.")
    identity = {"seed": study.seed, **identity_of(study.settings, "json")}
    planned = plan_trials(_with_accuracy(inputs, planner), planner, strategy, identity)
    if not planned:
        return None
    check_budget(inputs, planner, planned.first_trial.request, study.settings.trial_count)
    return Plan(planned, planned.preview)


def _apply_study(inputs: _ArchitectureSearchInputs, problems: Problems) -> _ArchitectureSearchInputs:
    """Reads the study with `settings` applied, and takes its image unless a program is given."""
    if not inputs.study:
        return inputs
    with problems.reading("study"):
        document, notices = import_study(inputs.study, "study", network=True)
        for notice in notices:
            problems.warn(without_label(notice), "study")
        with problems.reading("settings", "study"):
            document["settings"] |= inputs.settings
            study = parse_envelopenet(EnvelopeNetStudy, document, "settings")
            inputs = inputs.with_values({"image": study.image} if study.image else {}, Source.STUDY)
            inputs._study = study
    return inputs


def _with_accuracy(inputs: _ArchitectureSearchInputs, planner: Planner) -> TrainInputs:
    """Adds the regex for `accuracy=VALUE` to the metric definitions."""
    with planner.reading("metric_definitions"):
        definitions = [*expand({"accuracy": "name=value"}), *expand(inputs.metric_definitions)]
        regexes = {definition["Name"]: definition["Regex"] for definition in definitions}
        return inputs.model_copy(update={"metric_definitions": regexes})
    return inputs


def run_architecture_search(planned: PlannedSearch, aws: Aws) -> _ArchitectureSearchOutputs:
    construction, requests = planned.search.strategy, planned.search.requests
    assert isinstance(construction, Construction)
    settings = construction.settings
    log.info("%d training jobs, one after another; the last trains the result fully.", settings.trial_count)

    def report(trials: Sequence[Trial], failure: str = "") -> ArchitectureReport:
        return ArchitectureReport(requests.name, construction.iterations(trials), settings, failure)

    final, driver = run_trials(planned, aws, report)
    iterations = construction.iterations(driver.trials)
    return _ArchitectureSearchOutputs(
        architecture=iterations[-1].architecture.document(),
        metrics=dict(final.metrics or UNSCORED),
        model_artifact_url=final.model_artifact_url,
        training_image=training_image(aws, find(aws, TRAINING, final.job_name) or requests.template),
        job_name=requests.name,
        final_job_name=final.job_name,
        billable_seconds=sum(trial.billable_seconds for trial in driver.trials),
        trials=JsonRows([iteration.summary() for iteration in iterations]),
        report=Html(report(driver.trials)),
    )


OPERATION = Operation(
    "SageMaker - Architecture Search",
    plan_architecture_search,
    run_architecture_search,
    Usage(
        examples.JOB
        | {"image": "kfp-sagemaker-envelopenet"}
        | {"study": {"strategy": "envelopenet", "settings": {"layers_per_stage": [1], "outputs": [12]}}}
        | {"settings": {"iterations": 0, "steps": 5}}
        | {"model_artifact_path": examples.MODELS},
        often="channels",
    ),
    rights=search_rights,
    execution_rights=execution_role.for_job,
    creates=(TRAINING,),
    many_jobs=True,
    apply_study=_apply_study,
    short_name="network-search",
    libraries=(*needs.SCRIPTS, *needs.REPORTS),
)
