"""The accelerators, cores and memory of the instance types, as EC2 describes them."""

import re
from dataclasses import dataclass

from kfp_sagemaker.aws.instance_choices import is_accelerated

_G5_AND_G6 = {"12xlarge": 4, "24xlarge": 4, "48xlarge": 8}
# By family, the sizes that have more than one accelerator.
_SEVERAL_ACCELERATORS = {
    "g4dn": {"12xlarge": 4},
    **dict.fromkeys(("g5", "g6", "g6e"), _G5_AND_G6),
    "g7e": {"12xlarge": 2, "24xlarge": 4, "48xlarge": 8},
    "p2": {"8xlarge": 8, "16xlarge": 16},
    "p3": {"8xlarge": 4, "16xlarge": 8},
    **{family: {"24xlarge": 8} for family in ("p3dn", "p4d", "p4de")},
    **{family: {"48xlarge": 8} for family in ("p5", "p5e", "p5en", "p6-b200", "p6-b300")},
    "inf2": {"24xlarge": 6, "48xlarge": 12},
    "trn1": {"32xlarge": 16},
}
# Rounded up where it is no whole number.
_GIB_PER_CORE = {
    "c": 2,
    "m": 4,
    "r": 8,
    "g4dn": 4,
    "g5": 4,
    "g6": 4,
    "g6e": 8,
    "inf2": 4,
    "trn1": 4,
    "p2": 16,
    "p3": 8,
    "p3dn": 8,
    "p4d": 12,
    "p4de": 12,
}
_TYPE = re.compile(r"ml\.(?P<family>[\w-]+)\.(?P<size>(?P<times>\d*)xlarge|\w+)")


@dataclass(frozen=True)
class Hardware:
    """What one instance has. None stands for a number that this table lacks."""

    accelerators: int | None
    cores: int | None
    memory_mb: int | None


def hardware_of(instance_type: str) -> Hardware:
    if not (parts := _TYPE.fullmatch(instance_type)):
        return Hardware(None, None, None)
    family, size, times = parts["family"], parts["size"], parts["times"]
    cores = {"large": 2}.get(size) if times is None else 4 * int(times or 1)
    accelerators: int | None = 0
    per_core = _GIB_PER_CORE.get(family[0])
    if is_accelerated(instance_type):
        sizes = _SEVERAL_ACCELERATORS.get(family)
        accelerators, per_core = None if sizes is None else sizes.get(size, 1), _GIB_PER_CORE.get(family)
    return Hardware(accelerators, cores, 1024 * per_core * cores if per_core and cores else None)
