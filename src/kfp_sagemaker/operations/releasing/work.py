"""A planned release."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from kfp_sagemaker.aws.client.calls import Call
from kfp_sagemaker.aws.resources.endpoints import Removal
from kfp_sagemaker.aws.resources.release_trials import TrialCalls
from kfp_sagemaker.aws.resources.rollbacks import Rollback
from kfp_sagemaker.aws.resources.wanted_deployment import Deployment
from kfp_sagemaker.operations.releasing.canary import Canary
from kfp_sagemaker.operations.releasing.questions import Question
from kfp_sagemaker.operations.releasing.trial_endpoint import TrialEndpoint
from kfp_sagemaker.operations.releasing.versions import Version


@dataclass(frozen=True, kw_only=True)
class Release:
    """All that a release needs. Its calls stand in the order in which a dry run lists them.

    Attributes:
        name: The name of the trial: of the temporary endpoint, its config, the alarm and a version's model.
        inputs_digest: Tells whether an earlier attempt's tests hold for these inputs.
        version: None for the input model_name.
        rollback: Goes back, if the release fails after the switch.
        removal: Removes the endpoint instead, after a first release.
        folder: The S3 folder through which a large request goes to an asynchronous endpoint, or "".
        report_folder: Where a failed release saves its report. Blank saves none.
    """

    name: str
    run_key: str
    inputs_digest: str
    model_name: str
    version: Version | None
    trial_endpoint: TrialEndpoint
    invoke: Call
    trial_calls: TrialCalls
    canary: Canary | None
    deployment: Deployment
    rollback: Rollback
    removal: Removal
    checks: tuple[Question, ...]
    replay_since: datetime | timedelta | None
    replay_limit: int
    min_agreement: float
    folder: str
    report_folder: str
    report_key: str
