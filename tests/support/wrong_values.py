"""Values that no field expects, and every place of a request at which to try them."""

WRONG_VALUES = [None, "", "x", "9" * 400, 0, -1, 10**400, float("nan"), True, [], [1], {}, {"a": []}]


def places(holder, path=()):
    """Each field of a request at any depth, as its path, its holder and its key there."""
    for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
        yield (*path, key), holder, key
        if isinstance(holder[key], dict | list):
            yield from places(holder[key], (*path, key))
