"""How many instances an endpoint needs for its components' copies."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction

from kfp_sagemaker.aws.instance_hardware import hardware_of
from kfp_sagemaker.aws.resources.resource import Description

RESOURCES = "ComputeResourceRequirements"
ACCELERATORS, MEMORY = "NumberOfAcceleratorDevicesRequired", "MinMemoryRequiredInMb"
# AWS does not say how much memory components may reserve. An instance with 32 GiB has taken 4 and refused 8.
_RESERVABLE_MEMORY = Fraction(1, 8)
_MOST_BATCHES = 20  # AWS takes no batch below 5% of the copies.


@dataclass(frozen=True)
class Demand:
    """What one base asks of its endpoint.

    Attributes:
        most: The copies that it may have.
        spare: The copies that an update starts before it ends any.
    """

    specification: Description
    most: int
    spare: int


def usual_rollout(copies: int) -> Description:
    """The DeploymentConfig that needs the fewest spare GPUs. No batch suits a single copy."""
    if copies < 2:
        return {}
    batch = {"Type": "COPY_COUNT", "Value": math.ceil(copies / _MOST_BATCHES)}
    return {"RollingUpdatePolicy": {"MaximumBatchSize": batch, "WaitIntervalInSeconds": 0}}


def spare_copies(copies: int, deployment_config: Description) -> int:
    rolling = (deployment_config or usual_rollout(copies)).get("RollingUpdatePolicy")
    if not rolling:
        return copies
    size = rolling["MaximumBatchSize"]
    return int(size["Value"] if size["Type"] == "COPY_COUNT" else math.ceil(copies * size["Value"] / 100))


def instances_for(demands: Iterable[Demand], types: Sequence[str]) -> int:
    """Enough for every base at its most, and for an update of any one, on the smallest of the types."""
    shares = [(_share(each.specification, types), each) for each in demands]
    running = sum(share * each.most for share, each in shares)
    return max(math.ceil(running + max(share * each.spare for share, each in shares)), 1)


def _share(specification: Description, types: Sequence[str]) -> Fraction:
    """The part of an instance that a copy takes. In doubt it is too large, which only raises a ceiling."""
    needs, fitting = specification.get(RESOURCES, {}), []
    for hardware in map(hardware_of, types):
        for has, key in (
            (hardware.accelerators, ACCELERATORS),
            ((hardware.memory_mb or 0) * _RESERVABLE_MEMORY, MEMORY),
            ((hardware.cores or 0) / 2, "NumberOfCpuCoresRequired"),
        ):
            if needs.get(key):
                fitting.append(int((has or 0) // needs[key]))
    return Fraction(1, max(min(fitting, default=1), 1))
