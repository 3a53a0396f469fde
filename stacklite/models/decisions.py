"""Decision rules: which class to predict from the probabilities, so that a metric of labels is best.

For two classes or several labels, a rule is the thresholds above which each is present, of shape (n_labels,).
For more classes it is a matrix of gains: the prediction is `argmax(probabilities @ rule)`.
"""

from collections.abc import Callable
from itertools import product

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import expit, logit

from stacklite.metrics.scoring import Metric
from stacklite.models.passthrough import Splits
from stacklite.models.search import guarded_search
from stacklite.process import muted

_ROUNDS = 5
_FEW = 12  # classes or labels, up to which each gets trials of its own
_MOST_ROWS = 50_000
_STEP = 0.05  # in log odds, between the thresholds that are considered
_TRUST = 20  # the errors of fewer rows than this say little about the calibration
_REACH = 4.0  # in log odds, for a search


def decide(shares: np.ndarray, rule: np.ndarray) -> np.ndarray:
    """Turn probabilities, of which two classes have one column, into a column of codes for each output."""
    return (
        (shares > rule).astype(np.intp) if rule.ndim == 1 else (shares @ rule).argmax(axis=1, keepdims=True)
    )


def choose_rule(
    metric: Metric,
    shares: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray | None,
    splits: Callable[[], Splits],
) -> np.ndarray | None:
    """Choose the rule for calibrated probabilities, or None if the likeliest class is best. y is 2-D.

    If each (true class, predicted class) is worth a fixed gain, the best prediction has the highest expected
    gain. That holds for costs and balanced accuracy, and for F1 and the like near the best rule. So we
    measure the gains, apply them, and measure again, which is less noisy than trying thresholds.
    """
    width = shares.shape[1]
    plain = np.full(width, 0.5) if width == y.shape[1] else np.eye(width)

    def merit(rule: np.ndarray, rows: np.ndarray | slice = slice(None)) -> float:
        return _merit(metric, y[rows], decide(shares[rows], rule), None if weights is None else weights[rows])

    with muted():  # trials that never predict some class make metrics warn
        # Thresholds start at the labels' rates, where both kinds of mistake occur.
        rules = [plain, np.average(y, axis=0, weights=weights) if plain.ndim == 1 else plain]
        for number in range(_ROUNDS if y.shape[1] <= _FEW else 0):
            gain = _gains_of_one_more_row(metric, y, decide(shares, rules[-1]), weights)
            if plain.ndim == 1:
                wanted = _thresholds(gain, rules[-1])
                rules.append(np.array([_where_true(*own, weights) for own in zip(wanted, shares.T, y.T)]))
            else:  # a running mean, since a rare class can swing between never and too often
                rules.append(rules[-1] + (_gain_matrix(gain, width) - rules[-1]) * 2 / (number + 2))
            if np.allclose(rules[-1], rules[-2], atol=1e-3):
                break
        rule = max(rules, key=merit)
        # A metric of the user's own may jump, as "precision at a recall of 0.8" does, and one of several
        # labels may tie them together. Neither has fixed gains.
        if (metric.call is None and width <= _FEW) or y.shape[1] > 1:
            size = 1 if rule.ndim == 1 else width
            move = guarded_search(lambda m, rows: merit(_moved(rule, m), rows), size, len(y), splits(), True)
            rule = _moved(rule, move)
    return None if np.allclose(rule, plain) else rule


def _merit(metric: Metric, y: np.ndarray, labels: np.ndarray, weights: np.ndarray | None) -> float:
    return metric.merit({"predict": lambda: labels}, y[:, 0] if y.shape[1] == 1 else y, weights)


def _gains_of_one_more_row(
    metric: Metric, y: np.ndarray, labels: np.ndarray, weights: np.ndarray | None
) -> Callable[[int, int, int], float]:
    """Return a function of an output, a truth and a prediction: the merit if one such row were added."""
    unit = 1.0 if weights is None else weights.mean()
    if metric.call and y.shape[1] == 1:  # scikit-learn's metrics take the rows' counts as weights
        base = max(y.max(), labels.max()) + 1
        counts = np.bincount((y * base + labels)[:, 0], weights)
        (y, labels), weights = np.divmod(np.argwhere(counts), base), counts[counts > 0]
    elif len(y) > _MOST_ROWS:
        rows = np.random.default_rng(0).choice(len(y), _MOST_ROWS, replace=False)
        y, labels, weights = y[rows], labels[rows], None if weights is None else weights[rows]
    longer = None if weights is None else np.append(weights, unit)

    def gain(output: int, truth: int, prediction: int) -> float:
        row = np.arange(y.shape[1]) == output
        return _merit(metric, np.vstack([y, truth * row]), np.vstack([labels, prediction * row]), longer)

    return gain


def _thresholds(gain: Callable[[int, int, int], float], previous: np.ndarray) -> np.ndarray:
    thresholds = previous.copy()
    for output in range(len(previous)):
        of_alarm, of_miss = (max(gain(output, t, t) - gain(output, t, 1 - t), 0) for t in (0, 1))
        if 0 < of_alarm + of_miss < np.inf:
            thresholds[output] = of_alarm / (of_alarm + of_miss)
    return thresholds


def _where_true(chance: float, shares: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> float:
    """Return the predicted probability at which the label comes true with this chance.

    The two differ where the probabilities are not well calibrated, which the errors of nearby rows show.
    """
    if not 0 < chance < 1:
        return chance
    odds, mass = logit(shares.clip(1e-6, 1 - 1e-6)), np.ones(len(y)) if weights is None else weights
    grid = logit(chance) + _STEP * np.arange(-60, 61)
    places, width = np.searchsorted(grid, odds), min(1, odds.std() / 2) / _STEP + 1e-9

    def nearby(values: np.ndarray) -> np.ndarray:
        sums = np.bincount(places, values, len(grid) + 1)[1:-1]
        return gaussian_filter1d(sums, width, mode="constant") * width * np.sqrt(2 * np.pi)

    true = expit(grid[1:] - _STEP / 2) + nearby(mass * (y - shares)) / (nearby(mass) + _TRUST)
    return float(expit(grid[np.append(0, np.cumsum(true - chance)).argmin()]))


def _gain_matrix(gain: Callable[[int, int, int], float], width: int) -> np.ndarray:
    """Measure the gains, scaled so that the worst mistake for each true class costs 1 on average."""
    classes = range(width)
    if width <= _FEW:
        gains = np.reshape([gain(0, *cell) for cell in product(classes, classes)], (width, width))
    else:
        # All mistakes that predict one class are taken to cost alike, as in F1, so three trials a class do.
        wrong = np.array(
            [gain(0, 0, j) if j else gain(0, 1, 0) - gain(0, 1, 2) + gain(0, 0, 2) for j in classes]
        )
        right = [gain(0, j, j) - gain(0, j, j - 1 if j else 1) + wrong[j - 1 if j else 1] for j in classes]
        gains = np.where(np.eye(width, dtype=bool), right, wrong)
    if not np.isfinite(gains).all() or not (unit := np.ptp(gains, axis=1).mean()):
        return np.eye(width)
    return (gains - gains.min(axis=1, keepdims=True)) / unit


def _moved(rule: np.ndarray, move: np.ndarray) -> np.ndarray:
    """Shift all thresholds alike, or weigh each class's probability by a factor."""
    if not move.any():
        return rule
    if rule.ndim == 1:
        return expit(logit(rule.clip(1e-3, 1 - 1e-3)) + _REACH * move)
    return rule * np.exp(_REACH / 2 * move)[:, None]
