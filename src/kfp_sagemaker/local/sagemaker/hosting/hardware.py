"""What an instance offers to inference components, and what their copies reserve of it."""

import math
from dataclasses import astuple, dataclass

from kfp_sagemaker.aws.instance_hardware import hardware_of
from kfp_sagemaker.local.storage.records import Document

# AWS does not publish how much memory it keeps for itself. These fit the reports that an instance with a GPU
# and 16 GiB takes 1 GiB and not 4, and one with 32 GiB takes 4 GiB and not 8.
_KEPT_MB = 2 * 1024
_KEPT_MB_WITH_ACCELERATORS = 26 * 1024
_LEAST_POOL_MB = 2 * 1024


@dataclass(frozen=True)
class Hardware:
    """What an instance has free, or what one copy reserves."""

    accelerators: float
    memory_mb: float
    cores: float

    @classmethod
    def of_type(cls, instance_type: str) -> "Hardware":
        """What the service does not know of a type has no limit."""
        hardware = hardware_of(instance_type)
        kept = _KEPT_MB if hardware.accelerators == 0 else _KEPT_MB_WITH_ACCELERATORS
        return cls(
            math.inf if hardware.accelerators is None else hardware.accelerators,
            max((hardware.memory_mb or math.inf) - kept, _LEAST_POOL_MB),
            hardware.cores or math.inf,
        )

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
