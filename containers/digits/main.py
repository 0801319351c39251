"""Classifies 8x8 images of handwritten digits with a small neural network.

A row of data is the label and 64 pixels from 0 to 16, as CSV. A request has the pixels only.
"""

import io
import json
import pickle
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "common"))
import contract

PIXELS, BRIGHTEST = 64, 16


def read_rows(folder: Path) -> np.ndarray:
    return np.vstack([np.loadtxt(file, delimiter=",", ndmin=2) for file in sorted(folder.rglob("*.csv"))])


def own_rows() -> np.ndarray:
    from sklearn.datasets import load_digits

    print("The job has no input, so it uses scikit-learn's copy of the UCI digits.")
    images, labels = load_digits(return_X_y=True)
    return np.column_stack([labels, images])


def split(rows: np.ndarray) -> list[np.ndarray]:
    rows = np.random.default_rng(0).permutation(np.unique(rows, axis=0))
    return np.split(rows, [int(0.8 * len(rows))])


def has_folders(parent: Path) -> bool:
    return any(path.is_dir() for path in parent.glob("*"))


def prepare() -> None:
    """As a processing job: drops repeated images, and splits the rest for training and validation."""
    processing = contract.BASE / "processing"
    rows = read_rows(processing / "input" / "raw") if has_folders(processing / "input") else own_rows()
    for name, part in zip(("train", "validation"), split(rows), strict=True):
        np.savetxt(processing / "output" / name / "digits.csv", part, fmt="%d", delimiter=",")
        print(f"{name}: {len(part)} images")


def train() -> None:
    from sklearn.neural_network import MLPClassifier

    settings = contract.hyperparameters()
    if has_folders(contract.channel("train").parent):
        training, validation = read_rows(contract.channel("train")), read_rows(contract.channel("validation"))
    else:
        training, validation = split(own_rows())
    checkpoint = contract.CHECKPOINTS / "model.pickle"
    if checkpoint.exists():
        model = pickle.loads(checkpoint.read_bytes())
        print(f"Resuming after epoch {len(model.loss_curve_)}")
    else:
        model = MLPClassifier(
            hidden_layer_sizes=(int(settings.get("hidden_units", 64)),),
            learning_rate_init=float(settings.get("learning_rate", 0.01)),
            alpha=float(settings.get("weight_decay", 0.0001)),
            batch_size=64,
            random_state=np.random.RandomState(0),
        )
    for epoch in range(len(getattr(model, "loss_curve_", [])), int(settings.get("epochs", 20))):
        model.partial_fit(training[:, 1:] / BRIGHTEST, training[:, 0].astype(int), classes=range(10))
        accuracy = model.score(validation[:, 1:] / BRIGHTEST, validation[:, 0])
        print(f"epoch={epoch + 1} loss={model.loss_:.5f} accuracy={accuracy:.4f}", flush=True)
        if contract.CHECKPOINTS.is_dir():
            # Renamed into place, so that an interruption never leaves half a checkpoint.
            checkpoint.with_suffix(".partial").write_bytes(pickle.dumps(model))
            checkpoint.with_suffix(".partial").replace(checkpoint)
    (contract.MODEL / "model.pickle").write_bytes(pickle.dumps(model))


def predictor(folder: Path) -> contract.Predict:
    model = pickle.loads((folder / "model.pickle").read_bytes())

    def predict(body: bytes, content_type: str) -> tuple[bytes, str]:
        if content_type.startswith("application/json"):
            images = np.array(json.loads(body), dtype=float, ndmin=2)
        else:
            images = np.loadtxt(io.BytesIO(body), delimiter=",", ndmin=2)
        if images.shape[1:] != (PIXELS,):
            raise ValueError(f"Send rows of {PIXELS} pixels, as text/csv or application/json.")
        digits = model.predict(images / BRIGHTEST).tolist()
        if content_type.startswith("application/json"):
            return json.dumps(digits).encode(), "application/json"
        return "".join(f"{digit}\n" for digit in digits).encode(), "text/csv"

    return predict


def serve() -> None:
    """The network is so small that an adapter is simply another one."""
    contract.serve(predictor(contract.MODEL), load_adapter=predictor)


if __name__ == "__main__":
    contract.main(prepare=prepare, train=train, serve=serve)
