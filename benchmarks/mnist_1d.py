"""MNIST-1D (Greydanus and Kobak 2024, Apache 2.0) as images one pixel high, for the sample programs.

It is generated, not downloaded. Unlike on the 8x8 digits, models differ widely on it.
"""

import sys
from functools import cache
from pathlib import Path

import numpy as np
from mnist1d.data import get_dataset_args, make_dataset

sys.path.insert(0, str(Path(__file__).parents[1] / "containers"))

from common.image_data import Dataset, Images

TRAINING, VALIDATION, TEST = 3000, 1000, 4000


@cache
def data_and_test() -> tuple[Dataset, Images]:
    settings = get_dataset_args()
    settings.num_samples, settings.train_split = TRAINING + VALIDATION + TEST, 1
    made = make_dataset(settings)
    cuts = [TRAINING, TRAINING + VALIDATION]
    pixels, labels = np.split(made["x"].astype("float32")[:, None, :, None], cuts), np.split(made["y"], cuts)
    training, validation, test = map(Images, pixels, labels)
    return Dataset(training, validation), test
