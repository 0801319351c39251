"""Chooses the address at which a cluster's pods call the local service."""

import ipaddress
import re
import socket
from collections.abc import Iterator
from contextlib import suppress

import psutil

from kfp_sagemaker.authoring.cluster.kubernetes_api import Kubernetes
from kfp_sagemaker.core.errors import InputError, KubernetesError
from kfp_sagemaker.local.address import ServiceAddress
from kfp_sagemaker.local.folder import ServiceFolder

# Docker, Podman and libvirt name their bridges so. No other machine is on such a network.
_PRIVATE_BRIDGE = re.compile(r"docker0|br-[0-9a-f]{12}|(cni-)?podman\d+|virbr\d+")
_DOCKER_DESKTOP = ServiceAddress(allowed_hosts=("host.docker.internal",))


def address_for_pods(given: ServiceAddress, folder: ServiceFolder, kubernetes: Kubernetes) -> ServiceAddress:
    """What the flags say, or else the running service's address, or else one that is certain and private."""
    if given.host or given.allowed_hosts:
        return given
    if folder.is_served():
        served = ServiceAddress.from_document(folder.last_address())
        if served.host or served.allowed_hosts:
            return served
        raise InputError(
            f"{folder.path} is already served on {served}, which no pod reaches. End the commands that use "
            "it, or name another --dir. To keep it running, give `local serve` a --host."
        )
    if kubernetes.context == "docker-desktop":
        return _DOCKER_DESKTOP
    with suppress(KubernetesError):  # The user may not list the nodes.
        if host := _bridge_to(kubernetes.node_addresses()):
            return ServiceAddress(host=host)
    raise InputError(
        "host: the pods must reach the local service, and the cluster's nodes are on no private bridge of "
        "this machine. Give --host the IP address at which they reach this machine, or --allowed_hosts a "
        "name that leads to its loopback, such as host.docker.internal. To use your account, add --aws."
    )


def _bridge_to(node_addresses: list[str]) -> str:
    """This machine's address on the one bridge that has all the nodes, as with kind or minikube on Linux."""
    nodes = [each for each in map(ipaddress.ip_address, node_addresses) if each.version == 4]
    found = [str(own.ip) for own in _bridges() if nodes and all(node in own.network for node in nodes)]
    return found[0] if len(found) == 1 else ""


def _bridges() -> Iterator[ipaddress.IPv4Interface]:
    for name, addresses in psutil.net_if_addrs().items():
        for each in addresses:
            if _PRIVATE_BRIDGE.fullmatch(name) and each.family == socket.AF_INET and each.netmask:
                own = ipaddress.IPv4Interface(f"{each.address}/{each.netmask}")
                if own.is_private:
                    yield own
