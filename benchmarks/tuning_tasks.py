"""Real models to tune, on data that scikit-learn ships. Each trains in some hundredths of a second."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from sklearn import datasets
from sklearn.base import is_classifier
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import SGDRegressor
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import scale
from sklearn.svm import SVC, SVR
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier, XGBRegressor

MOST_TRAINING_ROWS = 400
DATA = {
    "breast cancer": partial(datasets.load_breast_cancer, return_X_y=True),
    "diabetes": partial(datasets.load_diabetes, return_X_y=True),
    "digits": partial(datasets.load_digits, return_X_y=True),
    "Friedman": partial(datasets.make_friedman1, 600, noise=0.5, random_state=0),
}


@cache
def _split(name: str) -> list[np.ndarray]:
    features, target = DATA[name]()
    target = target if name in ("breast cancer", "digits") else scale(target)
    rows = min(len(target) // 2, MOST_TRAINING_ROWS)
    return train_test_split(scale(features), target, train_size=rows, test_size=rows, random_state=0)


@dataclass(frozen=True)
class Task:
    """`model` takes a point's values as keywords."""

    data: str
    model: Callable[..., Any]
    space: dict[str, dict[str, Any]]

    def loss(self, point: dict[str, Any], _: int) -> float:
        """The held-out log loss, error rate or squared error, by what the model gives. NaN if it diverged."""
        train, held_out, train_target, target = _split(self.data)
        with warnings.catch_warnings(action="ignore"):
            try:
                model = self.model(**point).fit(train, train_target)
                if hasattr(model, "predict_proba"):
                    return float(log_loss(target, model.predict_proba(held_out)))
            except ValueError:
                return math.nan
            predicted = model.predict(held_out)
            return float(np.mean(predicted != target if is_classifier(model) else (predicted - target) ** 2))


def real(low: float, high: float, log: bool = False) -> dict[str, Any]:
    return {"type": "float", "low": low, "high": high, "log": log}


def whole(low: int, high: int, log: bool = False) -> dict[str, Any]:
    return {"type": "int", "low": low, "high": high, "log": log}


def one_of(*values: Any) -> dict[str, Any]:
    return {"type": "choice", "values": list(values)}


def network(kind: type, width: int, **values: Any) -> Any:
    return kind(hidden_layer_sizes=[width], max_iter=6, random_state=0, **values)


BOOSTING = {
    "n_estimators": whole(5, 80, log=True),
    "learning_rate": real(1e-3, 1, log=True),
    "max_depth": whole(1, 8),
    "min_child_weight": real(0.1, 100, log=True),
    "subsample": real(0.2, 1),
    "colsample_bytree": real(0.1, 1),
    "reg_lambda": real(1e-3, 100, log=True),
}
SVM = {
    "kernel": one_of("rbf", "poly", "sigmoid"),
    "C": real(1e-3, 1e3, log=True),
    "gamma": real(1e-5, 10, log=True),
    "coef0": real(-1, 1),
}
NETWORK = {
    "width": whole(4, 128, log=True),
    "activation": one_of("relu", "tanh", "logistic"),
    "solver": one_of("sgd", "adam"),
    "learning_rate_init": real(1e-5, 1, log=True),
    "momentum": real(0, 0.99),
    "alpha": real(1e-6, 10, log=True),
    "batch_size": one_of(32, 64, 128),
}
_SMALL_TREES = {"n_jobs": 1, "max_bin": 32}

HELD_OUT = {
    "XGBoost, breast cancer": Task("breast cancer", partial(XGBClassifier, **_SMALL_TREES), BOOSTING),
    "XGBoost, diabetes": Task("diabetes", partial(XGBRegressor, **_SMALL_TREES), BOOSTING),
    "SVM, digits": Task("digits", partial(SVC, max_iter=2000), SVM | {"degree": whole(1, 5)}),
    "SVM, diabetes": Task(
        "diabetes", partial(SVR, max_iter=2000), SVM | {"epsilon": real(1e-3, 2, log=True)}
    ),
    "network, digits": Task("digits", partial(network, MLPClassifier), NETWORK),
    "network, diabetes": Task("diabetes", partial(network, MLPRegressor), NETWORK),
}
DEVELOPMENT = {
    "kernel ridge, Friedman": Task(
        "Friedman",
        KernelRidge,
        {
            "kernel": one_of("rbf", "laplacian", "poly"),
            "alpha": real(1e-6, 100, log=True),
            "gamma": real(1e-4, 10, log=True),
            "degree": whole(1, 5),
        },
    ),
    "linear model, Friedman": Task(
        "Friedman",
        partial(SGDRegressor, penalty="elasticnet", max_iter=3, random_state=0),
        {
            "loss": one_of("squared_error", "huber", "epsilon_insensitive"),
            "learning_rate": one_of("constant", "invscaling"),
            "eta0": real(1e-5, 10, log=True),
            "alpha": real(1e-6, 10, log=True),
            "l1_ratio": real(0, 1),
            "epsilon": real(1e-3, 3, log=True),
        },
    ),
    "decision tree, digits": Task(
        "digits",
        partial(DecisionTreeClassifier, random_state=0),
        {
            "criterion": one_of("gini", "entropy"),
            "splitter": one_of("best", "random"),
            "max_depth": whole(1, 20),
            "min_samples_leaf": whole(1, 100, log=True),
            "max_features": real(0.02, 1),
            "ccp_alpha": real(1e-5, 0.3, log=True),
        },
    ),
}
