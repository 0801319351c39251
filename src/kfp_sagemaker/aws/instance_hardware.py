"""The accelerators, cores and memory of the instance types, as EC2 describes them."""

import re
from dataclasses import dataclass

from kfp_sagemaker.aws.instance_choices import is_accelerated
from kfp_sagemaker.aws.instance_gpus import gpus_of

# For each family of AWS's own accelerators, the sizes that have more than one.
_SEVERAL_CHIPS = {
    "inf1": {"6xlarge": 4, "24xlarge": 16},
    "inf2": {"24xlarge": 6, "48xlarge": 12},
    **{family: {"32xlarge": 16} for family in ("trn1", "trn1n")},
    "trn2": {"48xlarge": 16},
}
# Rounded up, and that of the size with the most where a family's sizes differ.
_GIB_PER_CORE = {
    **dict.fromkeys(("c", "inf1"), 2),
    **dict.fromkeys(("m", "g4dn", "g5", "g6", "g7", "inf2", "trn1", "trn1n"), 4),
    **dict.fromkeys(("r", "g6e", "gr6", "p3", "p3dn"), 8),
    **dict.fromkeys(("p4d", "p4de"), 12),
    **dict.fromkeys(("g7e", "p5e", "p5en", "p6-b200", "trn2"), 11),
    **dict.fromkeys(("p2", "p5"), 16),
    "p6e-gb200": 7,
    "p6-b300": 22,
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
    accelerators = gpus_of(instance_type)
    if accelerators == 0 and is_accelerated(instance_type):
        accelerators = _SEVERAL_CHIPS[family].get(size, 1) if family in _SEVERAL_CHIPS else None
    per_core = _GIB_PER_CORE.get(family[0] if accelerators == 0 else family)
    return Hardware(accelerators, cores, 1024 * per_core * cores if per_core and cores else None)
