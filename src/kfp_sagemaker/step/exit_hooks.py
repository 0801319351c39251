"""Makes KFP's Retry run a clean-up again.

Retry skips every step that has succeeded, also a clean-up. Whatever the retried work creates would then stay.
So a clean-up that follows failed work does its job, and then ends as failed. The run is red in any case.
"""

import base64
import gzip
import json
import logging
import re
from contextlib import suppress
from typing import Any

from kfp_sagemaker.core.errors import KubernetesError, ServiceError
from kfp_sagemaker.core.own_pod import argo_node_name, own_pod

log = logging.getLogger(__name__)

# How the error of such a clean-up begins. `run --cluster` knows by it that nothing has gone wrong.
COMPLETE = "The clean-up is complete."

# Argo's name for the pod of a step that is an exit hook by itself. Each part may end in its attempt's number.
# A step inside a nested pipeline has a longer name. It must not fail, since others may be waiting for it.
_HOOK = re.compile(r"(?P<work>.+)\.onExit(\(\d+\))?\.[^.]+\.executor(\(\d+\))?")


def stay_open_to_retry() -> None:
    """Call it once a clean-up has done its job.

    Raises:
        ServiceError: The step is the exit hook of work that did not succeed.
    """
    if not (pod := own_pod()):
        return
    try:
        described = pod.read()
    except KubernetesError as error:
        log.warning(
            "If this is a clean-up after failed work, Retry will not run it again. %s "
            "Let the step's service account get pods and workflows.",
            error,
        )
        return
    if not (hook := _HOOK.fullmatch(argo_node_name(described))):
        return
    phase = ""
    with suppress(KubernetesError):
        workflow = pod.read_workflow(described["metadata"]["labels"]["workflows.argoproj.io/workflow"])
        phase = _phase_of(hook["work"], workflow)
    # Where the phase cannot be had, a red step too many is better than a billed endpoint.
    if phase != "Succeeded":
        raise ServiceError(
            f"{COMPLETE} This step ends as failed only so that Retry runs it again, "
            f"since the work before it {'did not succeed' if phase else 'may not have succeeded'}."
        )


def _phase_of(name: str, workflow: dict[str, Any]) -> str:
    status = workflow.get("status", {})
    nodes = status.get("nodes", {})
    if "compressedNodes" in status:
        nodes = json.loads(gzip.decompress(base64.b64decode(status["compressedNodes"])))
    return next((str(node.get("phase", "")) for node in nodes.values() if node["name"] == name), "")
