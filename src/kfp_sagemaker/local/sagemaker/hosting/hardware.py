"""What an instance type offers to its containers, worked out from the type's name."""

import math
import re
from dataclasses import astuple, dataclass

from kfp_sagemaker.aws.instance_choices import is_accelerated
from kfp_sagemaker.aws.instance_gpus import gpus_of
from kfp_sagemaker.local.storage.records import Document

_TYPE = re.compile(r"ml\.(?P<family>[\w-]+)\.(?P<size>medium|large|(?P<times>\d*)xlarge)")
# The first pattern that matches a family gives its GiB for each core.
_GIB_PER_CORE = (("c|inf1", 2), ("r|g[67]e|gr6|p3", 8), ("p", 12), ("", 4))
# AWS does not publish how much memory it keeps for itself. These fit the reports that an instance with a GPU
# and 16 GiB takes 1 GiB and not 4, and one with 32 GiB takes 4 GiB and not 8.
_KEPT_GIB, _KEPT_GIB_WITH_ACCELERATORS, _LEAST_POOL_GIB = 2, 26, 2


@dataclass(frozen=True)
class Hardware:
    """What an instance has free, or what one copy reserves."""

    accelerators: float
    memory_mb: float
    cores: float

    @classmethod
    def of_type(cls, instance_type: str) -> "Hardware":
        """What the service does not know of a type has no limit."""
        if not (parts := _TYPE.fullmatch(instance_type)):
            return cls(math.inf, math.inf, math.inf)
        cores = 2 if parts["size"] in ("medium", "large") else 4 * int(parts["times"] or 1)
        gib = next(each for pattern, each in _GIB_PER_CORE if re.match(pattern, parts["family"])) * cores
        gib //= 2 if parts["size"] == "medium" else 1
        if not is_accelerated(instance_type):
            return cls(0, 1024 * max(gib - _KEPT_GIB, _LEAST_POOL_GIB), cores)
        accelerators = gpus_of(instance_type) or math.inf
        return cls(accelerators, 1024 * max(gib - _KEPT_GIB_WITH_ACCELERATORS, _LEAST_POOL_GIB), cores)

    @classmethod
    def of_requirements(cls, requirements: Document) -> "Hardware":
        """A partition of an accelerator is not counted."""
        is_whole = "AcceleratorPartitionType" not in requirements
        accelerators = requirements.get("NumberOfAcceleratorDevicesRequired", 0) if is_whole else 0
        cores = requirements.get("NumberOfCpuCoresRequired", 0)
        return cls(accelerators, requirements["MinMemoryRequiredInMb"], cores)

    def room_for(self, copy: "Hardware") -> float:
        """How many such copies fit."""
        pairs = zip(astuple(self), astuple(copy), strict=True)
        fitting = (free if free == math.inf else (free + 1e-9) // need for free, need in pairs if need)
        return float(min(fitting))

    def less(self, copy: "Hardware", count: int) -> "Hardware":
        return Hardware(
            *(free - count * need for free, need in zip(astuple(self), astuple(copy), strict=True))
        )

    def __str__(self) -> str:
        return f"{self.accelerators:g} accelerators, {self.memory_mb:.0f} MB and {self.cores:g} cores"
