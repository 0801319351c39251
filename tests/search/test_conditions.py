"""Faults in a conditional space. What each strategy makes of a sound one is in test_strategies.py."""

import pytest

from kfp_sagemaker.core.errors import InputError
from support.studies import study_of

X = {"type": "float", "low": 0, "high": 1}
OPTIMIZER = {"type": "choice", "values": ["adam", "sgd"]}


@pytest.mark.parametrize(
    ("when", "message"),
    [
        ({"optimiser": ["sgd"]}, "not in the space. Did you mean 'optimizer'"),
        ({"optimizer": ["SGD"]}, "not a value of 'optimizer'. Did you mean 'sgd'"),
        ({"rate": [0.5]}, "continuous"),
        ({"optimizer": []}, "space.momentum.when"),
        ("optimizer == sgd", "space.momentum.when.*such as {optimizer"),
    ],
)
def test_a_condition_that_can_never_be_met_is_refused(when, message):
    with pytest.raises(InputError, match=message):
        study_of(space={"optimizer": OPTIMIZER, "rate": X, "momentum": X | {"when": when}})


def test_a_circle_is_refused():
    space = {"a": OPTIMIZER | {"when": {"b": ["sgd"]}}, "b": OPTIMIZER | {"when": {"a": ["sgd"]}}}
    with pytest.raises(InputError, match=r"circle: . needs . needs"):
        study_of(space=space)


def test_a_single_value_needs_no_list_and_the_study_reads_back():
    study = study_of(space={"optimizer": OPTIMIZER, "momentum": X | {"when": {"optimizer": "sgd"}}})
    assert study_of(**study.document()).space["momentum"].when == {"optimizer": ["sgd"]}
