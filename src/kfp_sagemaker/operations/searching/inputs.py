"""The inputs of `search`: those of `train`, a study, and what replaces the study's values."""

from typing import Literal

from kfp_sagemaker.core.inputs import REQUIRED, option
from kfp_sagemaker.operations.training.inputs import TrainInputs
from kfp_sagemaker.step.inputs import Map


class SearchInputs(TrainInputs):
    """Each may supply what the study lacks."""

    study: str = option(
        REQUIRED,
        "The study as JSON or YAML, or the text of a Ray Tune program, a Katib manifest or a tuning request.",
        document=True,
    )
    study_variable: str = option("", "The variable that holds the space, where a Ray Tune file has several.")
    role: str = option(
        "", "The ARN of the IAM role that trials act as, unless the study has one.", to="RoleArn"
    )
    model_artifact_path: str = option(
        "",
        "The S3 folder for the trials' models and the search's journal, unless the study has one.",
        to="OutputDataConfig.S3OutputPath",
    )
    job_name: str = option(
        "",
        "The search's name, by which it is resumed, or extended with more max_trials. Blank generates one.",
    )
    checkpoint_prefix: str = option(
        "", "An S3 folder in which each trial gets a checkpoint folder of its own."
    )
    metric_name: str = option(
        "", "The objective. This input and those that follow replace the study's values."
    )
    metric_type: Literal["", "Maximize", "Minimize"] = option("", "The objective's direction.")
    strategy: str = option("", "One of bayes, tpe, random, grid, sobol, cmaes, gp and pbt.")
    max_trials: int = option(0, "The number of trials. 0 is unset.", ge=0)
    parallel: int = option(0, "How many trials run at once. 0 is unset.", ge=0)
    seed: int = option(-1, "Decides the random draws. -1 is unset.", ge=-1)
    settings: Map = option({}, 'Merged into the study\'s settings: `{"population": 8, "generations": 10}`.')
    early_stopping: Map = option({}, 'The rule that stops weak trials: `{"rule": "median"}`.')
    max_failures: int = option(0, "The number of failed trials that fails the search. 0 is unset.", ge=0)
    max_seconds: int = option(
        0, "Seconds after which the search ends with its best so far. 0 is unset.", ge=0
    )
    max_billable_seconds: int = option(
        0, "Instance seconds after which the search ends with its best so far. 0 is unset.", ge=0
    )
    warm_start: str = option(
        "",
        "Earlier searches to learn from, separated by commas: each one's job_name, or its S3 folder.",
        added=True,
    )
