"""The default meta model for classes."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from stacklite.data.labels import read_target
from stacklite.data.tables import Table, index_of
from stacklite.errors import InputError, quote
from stacklite.models.base import DefaultMeta, Head, favour_the_best
from stacklite.models.layout import Members, Source, equal_members, one_by_one
from stacklite.models.losses import Coefficients, LogLoss, Loss, softmax
from stacklite.types import TableLike

SHARPENING = 2.0  # the prior's relative variance along its own mean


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

    def __call__(self, columns: np.ndarray) -> np.ndarray:
        outputs = np.repeat(self.intercept[:, None], columns.shape[1], axis=1)
        for source, calibration, (on_log, on_linear) in zip(self.sources, self.calibrations, self.weights):
            logs, linear = _terms(probabilities(source, calibration, columns), self.floor)
            outputs += on_log * logs + on_linear * linear
        return outputs


class LogPool(ClassifierMixin, DefaultMeta):
    """A weighted product of the members' probabilities, with linear terms.

    The log odds are `sum_m (w_m log(p_m + floor) + 4 v_m p_m) + b`, with two non-negative weights for
    each member and an intercept for each class. Scores, labels and values are first calibrated into
    probabilities. Each label of a multi-label target has a pool of its own.

    Parameters
    ----------
    members : sequence of (name, kind, width), optional
        What the leading columns of X are; `fit_meta` fills it in. A kind is "probability", "score",
        "label" or "value". Further columns are raw passthrough columns, which count only if they help out
        of fold. By default the leading columns that hold nothing but finite numbers are members: blocks
        of probabilities or scores if their number fits the classes, else one value each.
    n_classes : int, optional
        Says that y holds the codes 0 to `n_classes - 1`, of which some may be absent.
    penalty : float
        How strongly the weights are drawn to a mean of the best members. It matters where rows are few.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    weights_ : dict of str to float
        Each member's share of the spread of the pooled log odds. They sum to 1, unless none has any.

    Examples
    --------
    >>> y = np.arange(40) % 2
    >>> X = np.column_stack([0.2 + 0.6 * y, np.linspace(0.9, 0.1, 40)])
    >>> pool = LogPool([("good", "probability", 1), ("noise", "probability", 1)]).fit(X, y)
    >>> pool.weights_
    {'good': 1.0, 'noise': 0.0}
    >>> pool.predict([[0.9, 0.1]])
    array([1])
    """

    def __init__(
        self, members: Members | None = None, n_classes: int | None = None, penalty: float = 5.0
    ) -> None:
        self.members = members
        self.n_classes = n_classes
        self.penalty = penalty

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output, tags.classifier_tags.multi_label = False, True
        tags.classifier_tags.poor_score = True  # on plain features, which are not predictions
        return tags

    def decision_function(self, X: TableLike) -> np.ndarray:
        """Log odds, of shape (n_rows,) for two classes, else (n_rows, n_classes) or (n_rows, n_labels)."""
        outputs = self._outputs(X)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    def predict_proba(self, X: TableLike) -> np.ndarray:
        """Probabilities, of shape (n_rows, n_classes); for several labels P(present), (n_rows, n_labels)."""
        outputs = self._outputs(X)
        if len(self.heads_) > 1:
            return softmax(outputs.reshape(1, -1))[0].reshape(outputs.shape)
        if outputs.shape[1] == 1:
            outputs = np.hstack([np.zeros_like(outputs), outputs])
        return softmax(outputs.T)[0].T

    def predict(self, X: TableLike) -> np.ndarray:
        """The likeliest classes, of shape (n_rows,) or (n_rows, n_labels)."""
        outputs = self.decision_function(X)
        return self.classes_[outputs.argmax(axis=1) if len(self.classes_) > 2 else (outputs > 0).astype(int)]

    def _read_target(self, y: Any, table: Table) -> np.ndarray:
        if not self.n_classes or np.ndim(y) != 1:
            target, codes = read_target(y, "classification", table.shape[0], index_of(table))
            self.classes_ = np.asarray(target.classes)
            return codes
        codes = read_target(y, "regression", table.shape[0], index_of(table))[1]
        self.classes_ = np.arange(self.n_classes if isinstance(self.n_classes, Integral) else 0)
        if len(self.classes_) < 2 or not np.isin(codes, self.classes_).all():
            raise InputError(f"n_classes={quote(self.n_classes)} must be 2 or more, and y the codes below it")
        return codes

    def _guess_members(self, names: list[Any], columns: np.ndarray, n_outputs: int) -> Members:
        width = len(self.classes_) if len(self.classes_) > 2 else n_outputs
        if len(names) % width and n_outputs == 1 and not _are_probabilities(columns[:width]):
            return equal_members(names, "value", 1)
        blocks = zip(equal_members(names, "score", width), range(0, len(names), width))
        return tuple(
            (name, "probability" if _are_probabilities(columns[start : start + width]) else kind, width)
            for (name, kind, _), start in blocks
        )

    def _fit_head(
        self, sources: tuple[Source, ...], columns: np.ndarray, y: np.ndarray, row_weights: np.ndarray
    ) -> tuple[Head, Loss, np.ndarray]:
        n_classes = len(self.classes_)
        width = n_classes if n_classes > 2 else 1
        loss = LogLoss(y == np.arange(n_classes)[-width:, None], row_weights)
        rates = np.bincount(y.astype(np.intp), row_weights, n_classes) + 0.5
        rates /= rates.sum()
        base = np.log(rates) if width > 1 else np.log(rates[1:] / rates[0])
        # So many rows cannot tell a smaller probability from zero. A rare class gets a lower floor.
        floor = 2 * rates / row_weights.sum()
        kept: list[tuple[Source, Calibration | None]] = []
        sources = tuple(part for source in sources for part in self._readable(source, width, columns))
        pairs = np.empty((len(sources), 2, width, len(y)))
        centres, losses = [], []
        for source in sources:
            calibration = None if source.kind == "probability" else _calibrate(source, columns, loss, base)
            shares = probabilities(source, calibration, columns)
            if loss.helps(shares[None])[0]:
                # Centred, so that a member's own idea of the class rates (from class weights, say) is undone.
                centre = np.array(_terms(loss.mean(shares)[:, None], floor))
                pair = pairs[len(kept)]
                pair[0], pair[1] = _terms(shares, floor)
                pair -= centre
                losses.append(loss.of_rows(pair[0] + base[:, None]))
                centres.append(centre[..., 0])
                kept.append((source, calibration))
        count = len(kept)
        terms = pairs[:count].reshape(2 * count, width, len(y))
        shares, freedom = favour_the_best(np.reshape(losses, (count, len(y))))
        prior = np.column_stack([shares, np.zeros(count)]).ravel()
        # Growing all weights together only sharpens the pool, and is held back less.
        covariance = np.diag(np.repeat(freedom, 2)) + SHARPENING * np.outer(prior, prior)
        fit = loss.minimise(
            terms, Coefficients(prior, base), max(self.penalty, 1e-6) * np.linalg.inv(covariance)
        )
        weights = fit.weights.reshape(count, 2)
        intercept = fit.intercept - fit.weights @ np.reshape(centres, (2 * count, width))
        spreads = [
            _deviation(w * terms[2 * m] + v * terms[2 * m + 1], loss) for m, (w, v) in enumerate(weights)
        ]
        calibrations = tuple(calibration for _, calibration in kept)
        head = PoolHead(tuple(source for source, _ in kept), weights, intercept, None, calibrations, floor)
        return head, loss, np.array(spreads) / (sum(spreads) or 1)

    def _readable(self, source: Source, width: int, columns: np.ndarray) -> list[Source]:
        """Check the source. Values and one-vs-one scores have no column per class, so they are split up."""
        own, name = columns[source.columns], quote(self.members_[source.member][0])
        expected = 1 if source.kind == "label" else width
        if source.kind == "value" or (source.kind == "score" and len(own) != expected):
            return one_by_one(source)
        if len(own) != expected:
            raise InputError(f"the {source.kind} of model {name} needs {expected} columns, not {len(own)}")
        if source.kind == "probability" and not _are_probabilities(own):
            raise InputError(f"the probabilities of model {name} run from {own.min():g} to {own.max():g}")
        return [source]


def probabilities(source: Source, calibration: Calibration | None, columns: np.ndarray) -> np.ndarray:
    if calibration is None:
        return np.clip(columns[source.columns], 0, 1)
    own = _evidence(source, columns, len(calibration.intercept))
    return softmax(calibration.coef @ own + calibration.intercept[:, None])[0]


def _evidence(source: Source, columns: np.ndarray, width: int) -> np.ndarray:
    own = columns[source.columns]
    return (own == np.arange(width)[:, None]).astype(float) if source.kind == "label" and width > 1 else own


def _calibrate(source: Source, columns: np.ndarray, loss: LogLoss, base: np.ndarray) -> Calibration:
    """Fit one slope and the intercepts, starting from the log odds `base` of the classes' rates."""
    own, width = _evidence(source, columns, len(base)), len(base)
    means = loss.mean(own)
    centred = own - means[:, None]
    coef, offsets = np.eye(width), np.zeros(width)
    if len(own) < width:
        # With several classes, a single value counts for the class whose mean value is nearest.
        mass = loss.targets * loss.row_weights
        class_means = mass @ centred[0] / np.maximum(mass.sum(axis=1), 1e-300)
        if source.kind == "value" and np.arange(width) @ mass @ centred[0] <= 0:
            class_means *= 0  # it falls as y rises, which only an artefact of the folds does
        coef, offsets = class_means[:, None], -(class_means**2) / 2
    term = coef @ centred + offsets[:, None]
    size = np.mean(loss.mean(np.abs(term - term.mean(axis=0) * (width > 1))))
    if size <= 1e-12 * np.abs(coef @ means).max():  # a constant
        return Calibration(0 * coef, base)
    fit = loss.minimise(term[None] / size, Coefficients(np.zeros(1), base), 0.05 * np.eye(1))
    slope = fit.weights[0] / size
    return Calibration(slope * coef, fit.intercept + slope * (offsets - coef @ means))


def _are_probabilities(columns: np.ndarray) -> bool:
    return bool(columns.min(initial=0) > -1e-4 and columns.max(initial=0) < 1 + 1e-4)


def _slope(width: int) -> float:
    """Return the linear terms' factor. Two classes share one output, their difference, which doubles it."""
    return 4.0 if width > 1 else 8.0


def _terms(shares: np.ndarray, floor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if len(shares) == 1:
        return np.log((shares + floor[1]) / (1 - shares + floor[0])), _slope(1) * shares
    return np.log(shares + floor[:, None]), _slope(len(shares)) * shares


def _deviation(outputs: np.ndarray, loss: Loss) -> float:
    """Return the standard deviation of the log odds over the rows."""
    if len(outputs) > 1:
        outputs = outputs - outputs.mean(axis=0)
    return float(np.sqrt(np.mean(loss.mean((outputs - loss.mean(outputs)[:, None]) ** 2))))
