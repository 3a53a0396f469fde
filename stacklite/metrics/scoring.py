"""From the user's name, scorer or function to one number for a model's answers.

The commonest metrics need numpy alone, so scikit-learn is imported only for the others.
"""

import inspect
import numbers
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, TypeAlias

import numpy as np

from stacklite.data.labels import Target
from stacklite.errors import InputError, blaming, check_choice, quote, warn
from stacklite.metrics.answers import Answers, sure_answers
from stacklite.metrics.names import Call, call_of, name_of, scorer_named, wanted_answer
from stacklite.types import MetricLike
from stacklite.values.specs import METHODS

Measure: TypeAlias = Callable[[Answers, np.ndarray, np.ndarray | None], float]

_ONE_SIDED = (
    "f1_score",
    "fbeta_score",
    "precision_score",
    "recall_score",
    "jaccard_score",
    "average_precision_score",
)
_ONE_OUTPUT = ("mean_poisson_deviance", "mean_gamma_deviance", "mean_tweedie_deviance", "d2_tweedie_score")


@dataclass(frozen=True)
class Metric:
    """A function of answers, encoded targets and weights. It gives NaN if the answers lack what it needs.

    `call` is None for a metric of the user's own. `of_labels` says that it judges predicted classes and not
    their probabilities. `positive` is the class that it counts as positive, if it is known to have one.
    """

    name: str
    measure: Measure
    greater_is_better: bool = True
    call: Call | None = None
    of_labels: bool = False
    positive: Hashable | None = None
    given: MetricLike | None = None

    def __deepcopy__(self, memo: dict[int, Any]) -> "Metric":
        return self

    @property
    def sign(self) -> int:
        return 1 if self.greater_is_better else -1

    @property
    def needs_rule(self) -> bool:
        """Whether another class than the likeliest can be the best to predict."""
        return self.of_labels and not (
            self.call and self.call.function in ("accuracy_score", "zero_one_loss", "hamming_loss")
        )

    def __call__(self, answers: Answers, y: np.ndarray, weights: np.ndarray | None) -> float:
        with blaming(f"metric {quote(self.name)}"):
            value = self.measure(answers, y, weights)
            if not isinstance(value, numbers.Real):
                raise InputError(f"it must give one number, not a {type(value).__name__}")
        return float(value)

    def merit(self, answers: Answers, y: np.ndarray, weights: np.ndarray | None) -> float:
        """Score a candidate of a search: higher is better, and one that the metric refuses is the worst."""
        try:
            score = self.sign * self(answers, y, weights)
        except ValueError:
            return -np.inf
        return -np.inf if np.isnan(score) else score

    def forgiving(self) -> "Metric":
        """Return this metric, but giving NaN and a warning for predictions that it would refuse."""
        warn_once = cache(warn)

        def measure(answers: Answers, y: np.ndarray, weights: np.ndarray | None) -> float:
            try:
                return self.measure(answers, y, weights)
            except ValueError as error:
                warn_once(f"metric {quote(self.name)} leaves a score NaN: {error}")
                return np.nan

        return replace(self, measure=measure)


def read_metric(
    metric: MetricLike, target: Target, y: np.ndarray, methods: Sequence[str] = METHODS, to_fit: bool = False
) -> Metric:
    """Read the user's metric for a model that has these `methods`.

    The metric is tried on some of the encoded targets `y`, so that it fails early and shows what it needs and
    which way is better. A scorer that prefers wrong answers can be reported, but is refused `to_fit`.
    """
    name, call = name_of(metric), call_of(metric)
    with blaming(f"metric {quote(name)}"):
        found = _from_call(name, call, target) if call else _from_other(name, metric, target)
    columns = y.reshape(len(y), -1)
    extremes = [*columns.argmin(axis=0), *columns.argmax(axis=0)]
    each_kind = np.unique(y, return_index=True)[1] if target.n_classes else extremes
    y = y[np.union1d(each_kind, np.linspace(0, len(y) - 1, 200).astype(np.intp))]
    sure = sure_answers(y, target)
    best = found(sure, y, None)

    def can_score(allowed: Sequence[str]) -> bool:
        answers = {method: sure[method] for method in allowed if method in sure}
        return len(answers) == len(sure) or np.isnan(best) or not np.isnan(found(answers, y, None))

    if not can_score(methods):
        raise InputError(f"metric {quote(name)} needs probabilities or scores that the meta model lacks")
    found = replace(found, given=metric, of_labels=target.classes is not None and can_score(["predict"]))
    if call is not None or isinstance(metric, str) or (_is_scorer(metric) and not to_fit):
        return found
    wrong = np.roll(y, len(y) // 2, axis=0) if target.classes is None else (y + 1) % len(target.classes)
    worst = found(sure_answers(wrong, target), y, None)
    if not abs(best - worst) > 1e-12 * abs(best):  # then the name tells, by scikit-learn's convention
        return replace(found, greater_is_better=_is_scorer(metric) or "score" in name)
    if _is_scorer(metric) and best < worst:
        raise InputError(f"scorer {quote(name)} prefers wrong predictions; check its greater_is_better")
    return replace(found, greater_is_better=best > worst)


def _from_call(name: str, call: Call, target: Target) -> Metric:
    """Make the metric for one of scikit-learn's. By default 1, or else the second class, is positive."""
    options = {key: value for key, value in call.options.items() if value not in (None, "binary")}
    classes = [] if target.classes is None else target.classes.tolist()
    keeps_labels = (
        {"pos_label", "labels"} & set(options)
        or not classes
        or (not isinstance(classes[0], str) and (len(classes) > 2 or 1 in classes))
    )
    positive = None
    if (
        target.n_classes == 2
        and call.function in _ONE_SIDED
        and call.options.get("average", "binary") == "binary"
    ):
        positive = options.get(
            "pos_label", classes[classes.index(1)] if keeps_labels and 1 in classes else classes[1]
        )
    for option in call.options:
        check_choice(
            "an option", option, tuple(inspect.signature(call._replace(options={}).bound()).parameters)[2:]
        )
    own = None if options else _NUMPY_MEASURES.get((call.function, target.task))
    if own:
        measure: Measure = partial(own, target)
    elif call.function == "f1_score" and positive in classes and set(options) <= {"pos_label"}:
        measure = partial(_f1, classes.index(positive))
    elif call.function == "f1_score" and target.n_classes and options == {"average": "macro"}:
        measure = partial(_macro_f1, target.n_classes)
    elif call.function in _ONE_OUTPUT and target.outputs and not classes:
        measure = partial(_mean_over_outputs, call.bound())
    else:
        measure = _by_scorer(call.bound(), target if keeps_labels else _coded(target))
    signed = (lambda *arguments: -measure(*arguments)) if call.negated else measure
    return Metric(name, signed, call.is_loss == call.negated, call, positive=positive)


def _from_other(name: str, metric: Any, target: Target) -> Metric:
    """Make the metric for the user's own scorer or function, or a named scorer whose function is hidden."""
    if not isinstance(metric, str):
        return Metric(name, _by_scorer(metric, target))
    measure = _by_scorer(scorer_named(name), _coded(target))
    if scorer_named(f"neg_{name}") is None:
        return Metric(name, measure)
    return Metric(name, lambda *arguments: -measure(*arguments), greater_is_better=False)


def _mean_over_outputs(
    function: Callable[..., float], answers: Answers, y: np.ndarray, weights: np.ndarray | None
) -> float:
    """Score each output with a function that takes only one, and average as scikit-learn's others do."""
    pairs = zip(y.reshape(len(y), -1).T, answers["predict"]().T)
    return float(np.mean([function(truth, said, sample_weight=weights) for truth, said in pairs]))


def _coded(target: Target) -> Target:
    """Replace the labels by their positions, which scikit-learn reads far faster than text."""
    return target if target.classes is None else replace(target, classes=np.arange(len(target.classes)))


def _by_scorer(metric: Any, target: Target) -> Measure:
    from sklearn.metrics import make_scorer

    from stacklite.metrics.scorers import ByScorer

    if _is_scorer(metric):
        return ByScorer(metric, target)
    wants = wanted_answer(metric, target)
    # A scorer that sees `pos_label` in the signature checks it, even where an average ignores it.
    hidden = (lambda *given, **options: metric(*given, **options)) if wants == "predict" else metric
    return ByScorer(make_scorer(hidden, response_method=wants), target)


def _is_scorer(metric: Any) -> bool:
    """Tell a scorer, which takes `(estimator, X, y)`, from a metric function, which takes two arguments."""
    parameters = inspect.signature(metric).parameters.values()
    return sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters) > 2


# These are computed here: scikit-learn's input checks cost many times the arithmetic, and its log loss does
# not cover several labels per row.


def _log_loss(target: Target, answers: Answers, y: np.ndarray, weights: np.ndarray | None) -> float:
    if "predict_proba" not in answers:
        return np.nan
    shares, eps = answers["predict_proba"](), np.finfo(np.float64).eps
    given = np.where(y, shares, 1 - shares) if target.outputs else shares[np.arange(len(y)), y, None]
    return -np.average(np.log(given.clip(eps, 1 - eps)).mean(axis=1), weights=weights)


def _accuracy(target: Target, answers: Answers, y: np.ndarray, weights: np.ndarray | None) -> float:
    return np.average((answers["predict"]() == y.reshape(len(y), -1)).all(axis=1), weights=weights)


def _rmse(target: Target, answers: Answers, y: np.ndarray, weights: np.ndarray | None) -> float:
    squares = (answers["predict"]() - y.reshape(len(y), -1)) ** 2
    return np.sqrt(np.average(squares, axis=0, weights=weights)).mean()


def _absolute_error(target: Target, answers: Answers, y: np.ndarray, weights: np.ndarray | None) -> float:
    return np.average(np.abs(answers["predict"]() - y.reshape(len(y), -1)).mean(axis=1), weights=weights)


def _f1(positive: int, answers: Answers, y: np.ndarray, weights: np.ndarray | None) -> float:
    (_, false_alarms), (misses, hits) = np.bincount(
        2 * (y == positive) + (answers["predict"]()[:, 0] == positive), weights, 4
    ).reshape(2, 2)
    return 2 * hits / (2 * hits + false_alarms + misses or 1)


def _macro_f1(n_classes: int, answers: Answers, y: np.ndarray, weights: np.ndarray | None) -> float:
    """The mean of F1 over the classes that occur in y or are predicted."""
    labels = answers["predict"]()[:, 0].astype(np.intp)
    both, twice = np.append(y, labels), None if weights is None else np.tile(weights, 2)
    hits = np.bincount(y, (y == labels) * (1 if weights is None else weights), n_classes)
    sizes = np.bincount(both, twice, n_classes)
    return np.sum(2 * hits[sizes > 0] / sizes[sizes > 0]) / np.count_nonzero(np.bincount(both))


_NUMPY_MEASURES = {
    ("log_loss", "classification"): _log_loss,
    ("accuracy_score", "classification"): _accuracy,
    ("root_mean_squared_error", "regression"): _rmse,
    ("mean_absolute_error", "regression"): _absolute_error,
}
