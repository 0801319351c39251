"""The local service as the target of a run on a cluster: its address, and the Secret with its keys."""

import logging
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from kfp_sagemaker.authoring.cluster.following import say
from kfp_sagemaker.authoring.cluster.kubernetes_api import Kubernetes
from kfp_sagemaker.authoring.cluster.options import ClusterOptions
from kfp_sagemaker.authoring.cluster.service_address import address_for_pods
from kfp_sagemaker.authoring.run.local_defaults import default_variables
from kfp_sagemaker.core.errors import InputError, KubernetesError
from kfp_sagemaker.local import attach
from kfp_sagemaker.local.address import ServiceAddress
from kfp_sagemaker.local.credentials import Credentials
from kfp_sagemaker.local.environment import service_variables
from kfp_sagemaker.local.folder import ServiceFolder
from kfp_sagemaker.local.scope import REGION
from kfp_sagemaker.local.starting import kept_alive
from kfp_sagemaker.step.defaults_file import BASE_SETTING

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ServiceForPods:
    """A running service that pods can reach.

    Attributes:
        environment: The variables of a client on this machine, and `pod_variables` those of a pod.
        secret: The name of the Secret for `pod_variables`. Each submission has its own.
    """

    folder: ServiceFolder
    environment: dict[str, str]
    pod_variables: dict[str, str]
    kubernetes: Kubernetes
    secret: str
    is_recurring: bool

    @property
    def outlives_command(self) -> bool:
        return self.folder.is_kept_running()

    def hand_over(self, owner_id: str) -> None:
        """Makes the Secret for a run or a recurring run. Kubernetes starts no step before it is there."""
        self.kubernetes.create_secret(self.secret, self.pod_variables, owner_id, self.is_recurring)

    def leave(self, has_ended: bool) -> None:
        """Deletes the Secret, unless the run or its Retry can still use it."""
        if self.outlives_command:
            return
        if not has_ended:
            log.warning("The local service ends with this command, so the run's remaining steps will fail.")
            return  # Without the Secret they would never start, and the run would never end.
        with suppress(KubernetesError):  # Kubernetes deletes it with the run's Workflow anyway.
            self.kubernetes.delete_secret(self.secret)


@contextmanager
def serving_pods(
    options: ClusterOptions, path: Path, images: Path | None, namespace: str
) -> Iterator[ServiceForPods]:
    """Starts or joins the service, once it is certain that the Secret can be made."""
    given, folder = ServiceAddress.checked(0, options.host, options.allowed_hosts), ServiceFolder(path)
    if (options.schedule or options.detach) and not folder.is_kept_running():
        raise InputError(
            f"{'schedule' if options.schedule else 'detach'}: the local service would end with this command, "
            "before the steps that need it. Leave `kfp-sagemaker local serve --host ADDRESS` running on the "
            "same --dir, or add --aws to use your account."
        )
    kubernetes, secret = Kubernetes(namespace), f"kfp-sagemaker-{secrets.token_hex(6)}"
    kubernetes.check_rights(secret, recurring=bool(options.schedule))
    address = address_for_pods(given, folder, kubernetes)
    name, defaults = address.name_for_pods(), default_variables()
    with (
        attach(path, images, host=address.host, allowed_hosts=address.allowed_hosts) as environment,
        kept_alive(folder),
    ):
        keys = Credentials(environment["AWS_ACCESS_KEY_ID"], environment["AWS_SECRET_ACCESS_KEY"], "")
        port = urlsplit(environment["AWS_ENDPOINT_URL"]).port or 0
        variables = service_variables(port, REGION, keys, name) | {BASE_SETTING: defaults[BASE_SETTING]}
        say(f"The jobs go to the local service, which the pods call at {variables['AWS_ENDPOINT_URL']}.")
        yield ServiceForPods(
            folder, environment | defaults, variables, kubernetes, secret, bool(options.schedule)
        )
