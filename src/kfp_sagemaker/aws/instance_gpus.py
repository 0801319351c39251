"""How many GPUs an instance type has, as EC2 describes it."""

import re

_SEVERAL_ON_G5 = {"12xlarge": 4, "24xlarge": 4, "48xlarge": 8}
# For each family, the sizes that have more than one.
_SEVERAL = {
    **dict.fromkeys(("g5", "g6", "g6e"), _SEVERAL_ON_G5),
    "g4dn": {"12xlarge": 4},
    **{family: {"12xlarge": 2, "24xlarge": 4, "48xlarge": 8} for family in ("g7", "g7e")},
    "gr6": {},
    "p2": {"8xlarge": 8, "16xlarge": 16},
    "p3": {"8xlarge": 4, "16xlarge": 8},
    **{family: {"24xlarge": 8} for family in ("p3dn", "p4d", "p4de")},
    **{family: {"48xlarge": 8} for family in ("p5", "p5e", "p5en", "p6-b200", "p6-b300")},
    "p6e-gb200": {"36xlarge": 4},
}


def gpus_of(instance_type: str) -> int | None:
    """0 for a type without GPUs, and None for a family of GPUs that is not listed here."""
    if not (found := re.fullmatch(r"ml\.((?:gr?|p)\d[\w-]*)\.(\w+)", instance_type)):
        return 0
    family, size = found.groups()
    return _SEVERAL[family].get(size, 1) if family in _SEVERAL else None
