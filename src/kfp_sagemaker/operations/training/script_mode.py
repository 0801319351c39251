"""Script mode in training: brings a framework image the code, and fits the request to the image's toolkit.

A request is drafted and named with the values that the user gave. Fitting comes after that, so that what we
learn about the images never changes a generated name, or what a stored search is compared by.
"""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from kfp_sagemaker.aws.client.s3 import join_uri
from kfp_sagemaker.aws.script_arguments import PROGRAM, Choices, Delivery, Receiver, is_for_the_script
from kfp_sagemaker.aws.script_images import BUILD_WITHOUT_INDEX, ScriptImage
from kfp_sagemaker.core.secret_references import SecretValues
from kfp_sagemaker.core.values import as_text
from kfp_sagemaker.operations.training import entry_point
from kfp_sagemaker.operations.training.inputs import TrainingSettings
from kfp_sagemaker.step import short_forms
from kfp_sagemaker.step.draft import RequestDraft
from kfp_sagemaker.step.inputs import Map
from kfp_sagemaker.step.script import Script
from kfp_sagemaker.step.script_reading import ScriptSource

CODE_FOLDER = "/opt/ml/input/data/code"
CODE_LOCATION = "sagemaker_submit_directory"
INSTANCE_TYPE = "sagemaker_instance_type"  # The SageMaker SDK sends it with every distributed job.
_MODEL_DIR = "/opt/ml/model"


def script_request(
    script: Script, inputs: TrainingSettings, draft: RequestDraft, output_path: str
) -> tuple[dict[str, str], list[Map]]:
    """The hyperparameters that name the script, and the channel that brings its code."""
    source = script.located(inputs.staging_path or output_path, draft.uploads)
    parameters = {PROGRAM: script.entry_point, CODE_LOCATION: source}
    if inputs.distribution:
        parameters["sagemaker_torch_distributed_enabled"] = "true"
    if not inputs.network_isolation or not source.startswith("s3://"):
        return parameters, []
    # An isolated container cannot download its code, so SageMaker has to bring it as a channel.
    parameters[CODE_LOCATION] = join_uri(CODE_FOLDER, source.rpartition("/")[2])
    return parameters, short_forms.channels({"code": {"S3Uri": source, "InputMode": "File"}})


@dataclass(frozen=True)
class JobView:
    """The parts of a training or tuning request that script mode changes. A malformed part is empty here.

    Attributes:
        job: The training job, or the definition of a tuning job's trials.
        parameters: Its hyperparameters, or the static ones.
        ranges: A tuning job's ranges of all kinds, by name.
    """

    job: Map
    parameters: Map
    ranges: dict[str, Map]
    is_tuning: bool

    @classmethod
    def of(cls, request: Map) -> "JobView":
        if "TrainingJobDefinition" not in request:
            return cls(request, _map_at(request, "HyperParameters"), {}, False)
        job = _map_at(request, "TrainingJobDefinition")
        kinds = _map_at(request, "HyperParameterTuningJobConfig", "ParameterRanges").values()
        ranges = [each for kind in kinds if isinstance(kind, list) for each in kind if isinstance(each, dict)]
        by_name = {as_text(each.get("Name")): each for each in ranges}
        return cls(job, _map_at(job, "StaticHyperParameters"), by_name, True)

    @property
    def runs_a_script(self) -> bool:
        return PROGRAM in self.parameters

    @property
    def image(self) -> ScriptImage:
        return ScriptImage(as_text(_map_at(self.job, "AlgorithmSpecification").get("TrainingImage", "")))

    @property
    def is_isolated(self) -> bool:
        return self.job.get("EnableNetworkIsolation") is True

    @property
    def environment(self) -> Map:
        return _map_at(self.job, "Environment")

    @property
    def names(self) -> list[str]:
        """Of the hyperparameters that the script gets, static and tuned."""
        return [name for name in (*self.parameters, *self.ranges) if is_for_the_script(name)]


@dataclass(frozen=True)
class ScriptMode:
    """What it takes to fit a request to its image. A request that runs no script is left as it is.

    Attributes:
        script: None if there is none, or if only the hyperparameter sagemaker_program names it.
        given: The hyperparameters in the types that the user gave them, which their text does not show.
        given_choices: The same for a tuning job's categorical ranges.
        secrets: What `${env:NAME}` stands for in those.
    """

    script: Script | None
    given: Mapping[str, Any]
    given_choices: Choices = field(default_factory=dict)
    secrets: SecretValues = field(default_factory=SecretValues)

    @cached_property
    def source(self) -> ScriptSource:
        return ScriptSource(self.script or Script(""))

    def fitted(self, request: Map, trial_values: Mapping[str, Any] = {}) -> Map:
        """A copy with which the script starts, and gets its hyperparameters as they were given."""
        view = JobView.of(request := self.startable(request))
        if not view.runs_a_script:
            return request
        delivery = self.delivery(view, trial_values)
        view.parameters.update(delivery.switches)
        for name, texts in delivery.texts.items():
            if name in view.parameters:
                view.parameters[name] = texts[0]
            else:
                view.ranges[name]["Values"] = texts
        instance_type = _map_at(view.job, "ResourceConfig").get("InstanceType")
        if self.script and instance_type and INSTANCE_TYPE in view.parameters.keys() - self.given.keys():
            view.parameters[INSTANCE_TYPE] = instance_type  # request_overrides may have changed it.
        if self._gets_model_dir(view):
            view.parameters["model_dir"] = _MODEL_DIR
        return request

    def startable(self, request: Map) -> Map:
        """A copy with which the script starts. Its own hyperparameters are not touched."""
        view = JobView.of(request := copy.deepcopy(request))
        if self.script and view.parameters.get(PROGRAM) == self.script.entry_point:
            view.parameters[PROGRAM] = entry_point.program_name(self.script)
        needs_build_tools = view.runs_a_script and view.is_isolated and self._is_built_by_pip(view.image)
        if needs_build_tools and isinstance(view.job.get("Environment", {}), dict):
            view.job["Environment"] = BUILD_WITHOUT_INDEX | view.environment
        self.share_code_channel(view.job)
        return request

    def delivery(self, view: JobView, trial_values: Mapping[str, Any] = {}) -> Delivery:
        """How to write the request's hyperparameters. Those that request_overrides set are left out."""
        choices: dict[str, list[Any]] = {}
        for name, value in (*trial_values.items(), *self.given.items()):
            if view.parameters.get(name) == as_text(value):
                choices[name] = [value]
        for name, values in self.given_choices.items():
            is_as_given = view.ranges.get(name, {}).get("Values") == [as_text(each) for each in values]
            if is_as_given and name not in view.parameters:
                choices[name] = values
        is_python = entry_point.is_python(self.script or Script(as_text(view.parameters[PROGRAM]).strip('"')))
        receiver = Receiver(view.image, is_python, self.source.reads_only_from_variable, self.secrets)
        own = {name: values for name, values in choices.items() if is_for_the_script(name)}
        return receiver.delivery(own, view.ranges | view.parameters)

    def share_code_channel(self, job: Map) -> None:
        """If one channel names its instance groups, all must, and every group needs the code."""
        try:
            sources: dict[str, Any] = {
                each["ChannelName"]: each["DataSource"].get("S3DataSource", {})
                for each in job["InputDataConfig"]
            }
            groups = [each["InstanceGroupName"] for each in job["ResourceConfig"]["InstanceGroups"]]
            if self.script and any(source.get("InstanceGroupNames") for source in sources.values()):
                sources["code"].setdefault("InstanceGroupNames", groups)
        except (AttributeError, KeyError, TypeError):
            return  # There are no groups, or the checks report what is malformed.

    @property
    def rejects_unknown_flags(self) -> bool:
        return bool(self.script and ".parse_args(" in self.script.text)

    def _is_built_by_pip(self, image: ScriptImage) -> bool:
        """XGBoost's image makes a package of any script. Code that we cannot see may have a setup.py."""
        if self.script and self.script.names:
            return image.is_xgboost or entry_point.is_package(self.script)
        return image.is_xgboost or image.is_scikit_learn

    def _gets_model_dir(self, view: JobView) -> bool:
        """TensorFlow's toolkit gives every tuning trial `--model_dir`, made of `None` unless it is set.

        Other jobs get it too, so that a script sees the same flags in each, unless it might refuse that.
        """
        if not self.script or not view.image.is_tensorflow or "model_dir" in view.names:
            return False
        if view.is_tuning:
            return True
        if self.script.is_unreadable:
            return False
        return not self.rejects_unknown_flags or self.source.mentions("--model_dir")


def _map_at(holder: Any, *keys: str) -> Map:
    for key in keys:
        holder = holder.get(key) if isinstance(holder, dict) else None
    return holder if isinstance(holder, dict) else {}
