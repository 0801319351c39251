"""Which token each setting lets through."""

from collections import Counter

import numpy as np
import pytest

from kfp_sagemaker.local.frameworks.language.sampling import Sampling, choose

LOGITS = np.log([0.5, 0.3, 0.15, 0.05])


def shares(prompt=(), generated=(), **settings):
    sampling, random = Sampling(9, **settings), np.random.default_rng(0)
    counts = Counter(choose(LOGITS, sampling, prompt, generated, {0}, random) for _ in range(1000))
    return [counts[token] / 1000 for token in range(4)]


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({}, [0.5, 0.3, 0.15, 0.05]),
        ({"temperature": 0}, [1, 0, 0, 0]),
        ({"temperature": 0.5}, [0.25, 0.09, 0.0225, 0.0025]),
        ({"top_k": 2}, [0.5, 0.3, 0, 0]),
        ({"top_p": 0.81}, [0.5, 0.3, 0.15, 0]),
        ({"top_p": 1e-9}, [1, 0, 0, 0]),
        ({"min_p": 0.5}, [0.5, 0.3, 0, 0]),
        ({"min_tokens": 1}, [0, 0.3, 0.15, 0.05]),
        ({"allowed_token_ids": [2, 3]}, [0, 0, 0.15, 0.05]),
        ({"logit_bias": {3: np.log(10)}}, [0.5, 0.3, 0.15, 0.5]),
        ({"prompt": [0], "repetition_penalty": 2}, [0.25, 0.3, 0.15, 0.05]),
        ({"generated": [0, 0], "frequency_penalty": np.log(2)}, [0.125, 0.3, 0.15, 0.05]),
        ({"generated": [0, 0], "prompt": [1], "presence_penalty": np.log(2)}, [0.25, 0.3, 0.15, 0.05]),
    ],
)
def test_the_shares_of_the_tokens(settings, weights):
    found = shares(**settings)
    assert found == pytest.approx(np.divide(weights, sum(weights)), abs=0.04)
    assert [bool(share) for share in found] == [bool(weight) for weight in weights]
