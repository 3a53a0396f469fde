"""Any member's columns as probabilities, for the pool."""

from dataclasses import dataclass

import numpy as np

from stacklite.finals.layout import Source
from stacklite.finals.losses import Fit, LogLoss, softmax


@dataclass(frozen=True, eq=False)
class Calibration:
    """Turns scores, labels or a value into probabilities: `softmax(coef @ columns + intercept)`."""

    coef: np.ndarray  # (width, n_columns); a label among several classes is one-hot first
    intercept: np.ndarray  # (width,)


def probabilities(source: Source, calibration: Calibration | None, columns: np.ndarray) -> np.ndarray:
    if calibration is None:
        return np.clip(columns[source.columns], 0, 1)
    own = _evidence(source, columns, len(calibration.intercept))
    return softmax(calibration.coef @ own + calibration.intercept[:, None])[0]


def _evidence(source: Source, columns: np.ndarray, width: int) -> np.ndarray:
    own = columns[source.columns]
    return (own == np.arange(width)[:, None]).astype(float) if source.kind == "label" and width > 1 else own


def calibrate(source: Source, columns: np.ndarray, loss: LogLoss, base: np.ndarray) -> Calibration:
    own, width = _evidence(source, columns, len(base)), len(base)
    means = loss.mean(own)
    centred = own - means[:, None]
    coef, offsets = np.eye(width), np.zeros(width)
    if len(own) < width:
        # One value for several classes speaks for the class whose mean it is nearest to.
        mass = loss.targets * loss.row_weights
        class_means = mass @ centred[0] / np.maximum(mass.sum(axis=1), 1e-300)
        if source.kind == "value" and np.arange(width) @ mass @ centred[0] <= 0:
            class_means *= 0  # it falls as y rises, which only an artefact of the folds does
        coef, offsets = class_means[:, None], -(class_means**2) / 2
    term = coef @ centred + offsets[:, None]
    size = np.mean(loss.mean(np.abs(term - term.mean(axis=0) * (width > 1))))
    if size <= 1e-12 * np.abs(coef @ means).max():  # a constant
        return Calibration(0 * coef, base)
    fit = loss.minimise(term[None] / size, Fit(np.zeros(1), base), 0.05 * np.eye(1))
    slope = fit.weights[0] / size
    return Calibration(slope * coef, fit.intercept + slope * (offsets - coef @ means))
