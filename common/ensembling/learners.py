"""The three base classifiers of the boosted stack. Each is stored as arrays or text, without pickle.

The boosters run on one thread, so that a fit is reproducible on any number of cores.
"""

from functools import lru_cache
from itertools import combinations
from typing import Any

import numpy as np

from common.ensembling.base import softmax
from common.ensembling.linear import IMPOSSIBLE_LOGIT

ROUND_COUNT = 60
TREE_PARAMETERS = {"learning_rate": 0.2, "max_depth": 4, "max_bin": 64, "colsample_bynode": 0.7, "nthread": 1}
SVC_C = 10.0  # for rows of unit length
SVC_SHARPNESS = 4.0  # logits per unit of margin, before calibration


def fit_xgboost(X: np.ndarray, y: np.ndarray, n_classes: int, seed: int) -> str:
    """Fit a booster with `seed` on the rows `X` and the indices `y` of `n_classes` classes, and return its JSON."""
    import xgboost

    parameters = {"objective": "multi:softprob", "min_child_weight": 0.3, "num_class": n_classes, "seed": seed}
    booster = xgboost.train(TREE_PARAMETERS | parameters, xgboost.DMatrix(X, y, nthread=1), ROUND_COUNT)
    return booster.save_raw("json").decode()


def predict_xgboost(model: str, X: np.ndarray) -> np.ndarray:
    """Return the class probabilities of `model`, from `fit_xgboost`, for the features `X`."""
    return _load_xgboost(model).inplace_predict(X)


def fit_lightgbm(X: np.ndarray, y: np.ndarray, n_classes: int, seed: int) -> str:
    """Fit a booster with `seed` on the rows `X` and the indices `y` of `n_classes` classes, and return its text."""
    import lightgbm

    parameters = {"objective": "multiclass", "num_class": n_classes, "seed": seed, "verbose": -1}
    parameters |= {"deterministic": True, "force_col_wise": True}
    # Random split thresholds smooth the boundary, and decorrelate this model's errors from XGBoost's.
    parameters |= {"extra_trees": True, "lambda_l2": 1.0, "min_data_in_leaf": 2}
    return lightgbm.train(TREE_PARAMETERS | parameters, lightgbm.Dataset(X, y), ROUND_COUNT).model_to_string()


def predict_lightgbm(model: str, X: np.ndarray) -> np.ndarray:
    """Return the class probabilities of `model`, from `fit_lightgbm`, for the features `X`."""
    return _load_lightgbm(model).predict(X, num_threads=1)


def fit_svc(X: np.ndarray, y: np.ndarray, n_classes: int, pairwise: bool) -> dict[str, np.ndarray]:
    """Fit linear SVCs for a multiclass problem.

    Args:
        X: Features of shape (rows, features).
        y: The class index of each row.
        n_classes: The number of classes.
        pairwise: Whether to fit one SVC per pair of classes, instead of one per class against the rest.

    Returns:
        The `planes`, each with its intercept last; the mask `present` of the classes in `y`; and `sides`, of shape
        (planes, classes), which is 1 or -1 for the side of a plane that a class is on, and 0 if it was left out.
    """
    from sklearn.svm import SVC

    present, gram = np.isin(np.arange(n_classes), y), X @ X.T
    one_hot = np.eye(n_classes)[present]
    sides = [a - b for a, b in combinations(one_hot, 2)] if pairwise or len(one_hot) == 1 else 2 * one_hot - present
    planes = np.zeros((len(sides), X.shape[1] + 1))
    for plane, side in zip(planes, sides, strict=True):
        rows = np.flatnonzero(side[y])
        svc = SVC(kernel="precomputed", C=SVC_C, class_weight="balanced").fit(gram[np.ix_(rows, rows)], side[y[rows]])
        plane[:] = np.append(svc.dual_coef_ @ X[rows[svc.support_]], svc.intercept_)
    return {"planes": planes, "sides": np.reshape(sides, (-1, n_classes)), "present": present}


def predict_svc(model: dict[str, np.ndarray], X: np.ndarray) -> np.ndarray:
    """Return, for each row of `X` and each class, the probability of lying on its side of every plane of `model`."""
    margins = SVC_SHARPNESS * (X @ model["planes"][:, :-1].T + model["planes"][:, -1])
    losses = np.logaddexp(0, -margins) @ (model["sides"] > 0) + np.logaddexp(0, margins) @ (model["sides"] < 0)
    return softmax(np.where(model["present"], -losses, IMPOSSIBLE_LOGIT))


@lru_cache(maxsize=2)  # an explanation calls one model many times
def _load_xgboost(model: str) -> Any:
    import xgboost

    return xgboost.Booster({"nthread": 1}, model_file=bytearray(model.encode()))


@lru_cache(maxsize=2)
def _load_lightgbm(model: str) -> Any:
    import lightgbm

    return lightgbm.Booster(model_str=model)
