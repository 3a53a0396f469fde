"""The default meta model for classes."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import ClassifierMixin

from stacklite.data.labels import Target, read_target
from stacklite.data.tables import Table, index_of
from stacklite.errors import InputError, quote
from stacklite.metrics.answers import Answers
from stacklite.models.base import DefaultMeta, MetaRows, Solution, finished
from stacklite.models.decisions import choose_rule, decide
from stacklite.models.heads import Calibration, PoolHead, evidence, pool_terms, probabilities
from stacklite.models.layout import Members, Source, equal_members, one_by_one
from stacklite.models.losses import Coefficients, LogLoss, Loss, softmax
from stacklite.models.problem import Problem, favour_the_best
from stacklite.types import TableLike

RECALIBRATE = 0.4  # the share of a member's skill that may be lost to its poor calibration
_PROPER = ("log_loss", "log_loss_score", "brier_score_loss", "brier_score")
FOR_RANKS = 0.4  # times `penalty`, since weights that are too bold harm ranks less than log loss
SHARPENING = 2.0  # the prior's relative variance along its own mean


class _Reading(NamedTuple):
    """A source's two centred terms, and its loss in each row if it stood alone."""

    calibration: Calibration | None
    pair: np.ndarray
    centre: np.ndarray
    losses: np.ndarray
    helps: bool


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
    rule_ : ndarray or None
        The decision rule that a metric of labels chose. For two classes or several labels it is the
        probabilities above which each is predicted. For more classes, `predict` gives the class with the
        largest `predict_proba(X) @ rule_`. None means the likeliest class.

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

    rule_: np.ndarray | None = None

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
        return self._answers(self._outputs(X))["predict_proba"]()

    def predict(self, X: TableLike) -> np.ndarray:
        """The classes that `rule_` chooses, of shape (n_rows,) or (n_rows, n_labels)."""
        codes = self._answers(self._outputs(X), self.rule_)["predict"]()
        return self.classes_[codes[:, 0] if codes.shape[1] == 1 else codes]

    def _shares(self, outputs: np.ndarray) -> np.ndarray:
        """Turn log odds into probabilities, of which two classes have one column."""
        if len(self.classes_) > 2:
            return softmax(outputs.T)[0].T
        return softmax(outputs.reshape(1, -1))[0].reshape(outputs.shape)

    def _answers(self, outputs: np.ndarray, rule: np.ndarray | None = None) -> Answers:
        def labels() -> np.ndarray:
            if rule is not None:
                return decide(self._shares(outputs), rule)
            return (
                outputs.argmax(axis=1, keepdims=True) if len(self.classes_) > 2 else (outputs > 0).astype(int)
            )

        def shares() -> np.ndarray:
            return self._shares(np.hstack([-outputs, outputs]) if outputs.shape[1] == 1 else outputs)

        return {"predict": labels, "predict_proba": shares, "decision_function": lambda: outputs}

    def _choose_rule(self, solutions: Sequence[Solution], rows: MetaRows) -> np.ndarray | None:
        if rows.metric is None or not rows.metric.needs_rule:
            return None
        shares, weights = self._shares(finished(solutions, rows)), rows.row_weights if rows.weighted else None
        return choose_rule(rows.metric, shares, rows.y.astype(np.intp), weights, rows.splits)

    def _choices(self, rows: MetaRows) -> tuple[Sequence[bool], bool]:
        """The loss is always log loss. The choice is whether to calibrate members' probabilities first."""
        metric = rows.metric
        if metric is None or metric.of_labels or (metric.call and metric.call.function.endswith(_PROPER)):
            return [False], False
        return [True], metric.call is None

    def _read_target(self, y: Any, table: Table) -> tuple[Target, np.ndarray]:
        if not self.n_classes or np.ndim(y) != 1:
            target, codes = read_target(y, "classification", table.shape[0], index_of(table))
            self.classes_ = np.asarray(target.classes)
            return target, codes
        codes = read_target(y, "regression", table.shape[0], index_of(table))[1]
        self.classes_ = np.arange(self.n_classes if isinstance(self.n_classes, Integral) else 0)
        if len(self.classes_) < 2 or not np.isin(codes, self.classes_).all():
            raise InputError(f"n_classes={quote(self.n_classes)} must be 2 or more, and y the codes below it")
        return Target(self.classes_), codes.astype(np.intp)

    def _guess_members(self, names: list[Any], columns: np.ndarray, n_outputs: int) -> Members:
        width = len(self.classes_) if len(self.classes_) > 2 else n_outputs
        if len(names) % width and n_outputs == 1 and not _are_probabilities(columns[:width]):
            return equal_members(names, "value", 1)
        blocks = zip(equal_members(names, "score", width), range(0, len(names), width))
        return tuple(
            (name, "probability" if _are_probabilities(columns[start : start + width]) else kind, width)
            for (name, kind, _), start in blocks
        )

    def _problem(self, sources: tuple[Source, ...], rows: MetaRows, y: np.ndarray, choice: bool) -> Problem:
        columns, row_weights, n_classes = rows.columns, rows.row_weights, len(self.classes_)
        width = n_classes if n_classes > 2 else 1
        loss = LogLoss(y == np.arange(n_classes)[-width:, None], row_weights)
        rates = np.bincount(y.astype(np.intp), row_weights, n_classes) + 0.5
        rates /= rates.sum()
        base = np.log(rates) if width > 1 else np.log(rates[1:] / rates[0])
        # These rows cannot tell a probability below the floor from zero. A rare class gets a lower one.
        floor = 2 * rates / row_weights.sum()
        sources = tuple(part for source in sources for part in self._readable(source, width, columns))

        def read(source: Source, calibrates: bool) -> _Reading:
            calibration = _calibrate(source, columns, loss, base) if calibrates else None
            shares = probabilities(source, calibration, columns)
            # Centred, so that a member's own idea of the class rates (from class weights, say) is undone.
            centre = np.array(pool_terms(loss.mean(shares)[:, None], floor))
            pair = np.array(pool_terms(shares, floor)) - centre
            return _Reading(
                calibration, pair, centre, loss.of_rows(pair[0] + base[:, None]), loss.helps(shares[None])[0]
            )

        ignorant = loss.of_rows(base[:, None].repeat(len(y), axis=1)).sum()
        pairs = np.empty((len(sources), 2, width, len(y)))
        kept: list[tuple[Source, _Reading]] = []
        for source in sources:
            reading = read(source, source.kind != "probability")
            # Probabilities that rank well but are far too timid or too bold would get too little weight.
            if choice and reading.calibration is None:
                other = read(source, True)
                gain, skill = reading.losses.sum() - other.losses.sum(), ignorant - other.losses.sum()
                reading = other if gain > RECALIBRATE * skill else reading
            if reading.helps:
                pairs[len(kept)] = reading.pair
                kept.append((source, reading._replace(pair=pairs[len(kept)])))
        count, readings = len(kept), [reading for _, reading in kept]
        standings = favour_the_best(np.reshape([reading.losses for reading in readings], (count, len(y))))

        def prior(taking_part: np.ndarray) -> tuple[Coefficients, np.ndarray]:
            shares, freedom = standings(taking_part)
            mean, precision = np.column_stack([shares, 0 * shares]).ravel(), np.repeat(1 / freedom, 2)
            # Growing all weights together only sharpens the pool, so the variance along the mean is larger.
            along = precision * mean
            inverse = np.diag(precision) - np.outer(along, along) / (1 / SHARPENING + along @ mean)
            return Coefficients(mean, base), max(self.penalty, 1e-6) * (FOR_RANKS if choice else 1) * inverse

        calibrations = tuple(reading.calibration for reading in readings)
        head = PoolHead(
            tuple(source for source, _ in kept), np.zeros((count, 2)), base, None, calibrations, floor
        )
        centres = np.reshape([reading.centre for reading in readings], (2 * count, width))
        return Problem(head, pairs[:count].reshape(2 * count, width, len(y)), centres, loss, prior)

    def _source_weights(self, solution: Solution) -> np.ndarray:
        terms, pairs = solution.problem.terms, enumerate(solution.fit.weights.reshape(-1, 2))
        spreads = [
            _deviation(w * terms[2 * m] + v * terms[2 * m + 1], solution.problem.loss) for m, (w, v) in pairs
        ]
        return np.array(spreads) / (sum(spreads) or 1)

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


def _calibrate(source: Source, columns: np.ndarray, loss: LogLoss, base: np.ndarray) -> Calibration:
    """Fit one slope and the intercepts, starting from the log odds `base` of the classes' rates."""
    own, width = evidence(source, columns, len(base)), len(base)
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


def _deviation(outputs: np.ndarray, loss: Loss) -> float:
    """Return the standard deviation of the log odds over the rows."""
    if len(outputs) > 1:
        outputs = outputs - outputs.mean(axis=0)
    return float(np.sqrt(np.mean(loss.mean((outputs - loss.mean(outputs)[:, None]) ** 2))))
