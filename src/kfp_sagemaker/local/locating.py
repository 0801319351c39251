"""Finds the account and region of a job or an endpoint, for commands that are given only its name."""

import logging
import os
from pathlib import Path

from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.aws.resources.kinds import ENDPOINT, INFERENCE_COMPONENT, JOB_KINDS
from kfp_sagemaker.core.errors import InputError
from kfp_sagemaker.local.credentials import KEY_PREFIX
from kfp_sagemaker.local.environment import FOLDER_SETTING
from kfp_sagemaker.local.folder import ServiceFolder
from kfp_sagemaker.local.inventory import opened
from kfp_sagemaker.local.scope import ACCOUNT, Scope

logger = logging.getLogger(__name__)

_KINDS = [kind.api for kind in (*JOB_KINDS, ENDPOINT, INFERENCE_COMPONENT)]
_SCOPES = (
    f"SELECT scope FROM records WHERE name = ? AND kind IN ({', '.join('?' * len(_KINDS))}) "
    "UNION SELECT scope FROM streams WHERE log_group IN (?, ?) ORDER BY 1"
)


def client_for(name: str, region: str = "", endpoint_url: str = "", assume_role: str = "") -> Aws:
    """A client for the account and region that have a job or an endpoint of this name.

    Only on the local service does it look beyond those that the arguments and the environment choose.
    """
    chosen = Aws(region, endpoint_url, assume_role)
    has_local_keys = os.environ.get("AWS_ACCESS_KEY_ID", "").startswith(KEY_PREFIX)
    if endpoint_url or not has_local_keys or not os.environ.get(FOLDER_SETTING):
        return chosen
    usual = Scope(Scope.of_arn(assume_role).account or ACCOUNT, chosen.region)
    found = [
        scope
        for scope in _scopes_with(ServiceFolder(Path(os.environ[FOLDER_SETTING])), name)
        if (not region or scope.region == region) and (not assume_role or scope.account == usual.account)
    ]
    others = [scope for scope in found if scope != usual]
    if not others:
        return chosen
    if usual in found:
        logger.info("This is the %s of %s. For another, add: %s", name, usual.region, _flags(others))
        return chosen
    if len(others) > 1:
        raise InputError(f"Several accounts or regions have a {name}. Add one of these: {_flags(others)}")
    return Aws(others[0].region, "", assume_role or others[0].role())


def _scopes_with(folder: ServiceFolder, name: str) -> list[Scope]:
    if not folder.exists() or not name.isascii():
        return []
    with opened(folder) as database:
        if not database.has_scopes:
            return []
        groups = (f"/aws/sagemaker/Endpoints/{name}", f"{INFERENCE_COMPONENT.log_group}/{name}")
        rows = database.run(_SCOPES, name, *_KINDS, *groups)
    return [Scope.of_key(key) for (key,) in rows]


def _flags(scopes: list[Scope]) -> str:
    return "; ".join(f"--region {scope.region} --assume_role {scope.role()}" for scope in scopes)
