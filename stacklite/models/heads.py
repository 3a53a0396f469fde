"""The fitted state of the default meta models: for each output, a head that weighs the members' columns."""

from dataclasses import dataclass

import numpy as np

from stacklite.models.layout import Source
from stacklite.models.losses import softmax


@dataclass(frozen=True, eq=False)
class Head:
    """One output: `weights * terms + encoded raw columns @ raw_coef + intercept`.

    Attributes
    ----------
    weights : ndarray of shape (n_sources, terms for each source)
    intercept : ndarray of shape (width,)
    raw_coef : ndarray of shape (n_encoded_columns, width), or None if the raw columns did not help
    """

    sources: tuple[Source, ...]
    weights: np.ndarray
    intercept: np.ndarray
    raw_coef: np.ndarray | None

    def terms(self, number: int, columns: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return one source's terms, of shape (width, n_rows), from the members' columns."""
        return (columns[self.sources[number].columns],)

    def __call__(self, columns: np.ndarray) -> np.ndarray:
        """Map the members' columns (n_columns, n_rows) to the output (width, n_rows), less the raw part."""
        outputs = np.repeat(self.intercept[:, None], columns.shape[1], axis=1)
        for number in np.flatnonzero(self.weights.any(axis=1)).tolist():
            for weight, term in zip(self.weights[number], self.terms(number, columns)):
                outputs += weight * term
        return outputs

    def finish(self, outputs: np.ndarray) -> np.ndarray:
        """Turn the whole output into the scale of y."""
        return outputs


@dataclass(frozen=True, eq=False)
class BoundedHead(Head):
    """A head whose answers are at least `lowest`."""

    lowest: float

    def finish(self, outputs: np.ndarray) -> np.ndarray:
        return np.maximum(outputs, self.lowest)


@dataclass(frozen=True, eq=False)
class LogHead(BoundedHead):
    """A head that works on `log(value + offset)`. Each source's value is first raised to its floor."""

    offset: float
    floors: np.ndarray  # (n_sources,)

    def terms(self, number: int, columns: np.ndarray) -> tuple[np.ndarray, ...]:
        return (np.log(np.maximum(columns[self.sources[number].columns], self.floors[number]) + self.offset),)

    def finish(self, outputs: np.ndarray) -> np.ndarray:
        return super().finish(np.exp(outputs) - self.offset)


@dataclass(frozen=True, eq=False)
class Calibration:
    """The map from scores, labels or a value to probabilities: `softmax(coef @ columns + intercept)`."""

    coef: np.ndarray  # (width, n_columns); a label among several classes is one-hot first
    intercept: np.ndarray  # (width,)


@dataclass(frozen=True, eq=False)
class PoolHead(Head):
    """A head with two weights for each source: one on `log(p + floor)` and one on `slope * p`."""

    calibrations: tuple[Calibration | None, ...]
    floor: np.ndarray  # (n_classes,)

    @property
    def slope(self) -> float:
        return _slope(len(self.intercept))

    def terms(self, number: int, columns: np.ndarray) -> tuple[np.ndarray, ...]:
        return pool_terms(probabilities(self.sources[number], self.calibrations[number], columns), self.floor)


def probabilities(source: Source, calibration: Calibration | None, columns: np.ndarray) -> np.ndarray:
    if calibration is None:
        return np.clip(columns[source.columns], 0, 1)
    own = evidence(source, columns, len(calibration.intercept))
    return softmax(calibration.coef @ own + calibration.intercept[:, None])[0]


def evidence(source: Source, columns: np.ndarray, width: int) -> np.ndarray:
    own = columns[source.columns]
    return (own == np.arange(width)[:, None]).astype(float) if source.kind == "label" and width > 1 else own


def pool_terms(shares: np.ndarray, floor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if len(shares) == 1:
        return np.log((shares + floor[1]) / (1 - shares + floor[0])), _slope(1) * shares
    return np.log(shares + floor[:, None]), _slope(len(shares)) * shares


def _slope(width: int) -> float:
    """Return the linear terms' factor. Two classes share one output, their difference, which doubles it."""
    return 4.0 if width > 1 else 8.0
