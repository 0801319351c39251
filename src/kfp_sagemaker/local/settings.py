"""What the environment of the command that starts the service can change."""

import os
from dataclasses import dataclass

from kfp_sagemaker.core.errors import InputError

ENGINES = ("docker", "podman", "buildah")


@dataclass(frozen=True)
class ServiceSettings:
    """The KFP_SAGEMAKER_ variables."""

    hosts: int
    stop_seconds: int
    bake_seconds: int
    idle_seconds: int
    timeout_seconds: int
    copies: int
    engines: tuple[str, ...]
    sandbox: bool

    @classmethod
    def from_environment(cls) -> "ServiceSettings":
        return cls(
            hosts=_count("KFP_SAGEMAKER_HOSTS", max(4, os.cpu_count() or 1)),
            stop_seconds=_count("KFP_SAGEMAKER_STOP_SECONDS", 120),
            bake_seconds=_count("KFP_SAGEMAKER_BAKE_SECONDS", 5),
            idle_seconds=_count("KFP_SAGEMAKER_IDLE_SECONDS", 600),
            timeout_seconds=_count("KFP_SAGEMAKER_TIMEOUT_SECONDS", 3600),
            copies=_count("KFP_SAGEMAKER_COPIES", 2),
            engines=_choices("KFP_SAGEMAKER_ENGINES", ENGINES),
            sandbox=bool(_choices("KFP_SAGEMAKER_SANDBOX", ("bwrap",))),
        )

    def time_limit(self, seconds: float) -> float:
        """One of AWS's time limits on a model server, as far as the user has not shortened it."""
        return min(seconds, self.timeout_seconds)


def _count(name: str, default: int) -> int:
    text = os.environ.get(name, "").strip() or str(default)
    if not text.isdecimal() or not int(text):
        raise InputError(f"{name} is {text!r}. Set it to a whole number above 0, or unset it.")
    return int(text)


def _choices(name: str, known: tuple[str, ...]) -> tuple[str, ...]:
    words = tuple(os.environ.get(name, "").lower().replace(",", " ").split())
    if words == ("none",):
        return ()
    if set(words) - set(known):
        raise InputError(f"{name} is {os.environ[name]!r}. Choose from {', '.join(known)}, or say none.")
    return words or known
