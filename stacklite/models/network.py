"""The starter's neural networks, which fit in a few hundred steps and are small to store.

scikit-learn's perceptron keeps one learning rate, has no dropout and no quantiles, and pickles its optimiser.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, Self

import numpy as np
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from stacklite.data.tables import is_sparse
from stacklite.data.vectors import read_weights
from stacklite.errors import InputError
from stacklite.types import ColumnLike, TableLike

_BATCH_ROWS, _PREDICTED_ROWS = 256, 4096
_LEARNING_RATE = 0.02
_SHRINKING = 0.08  # how quickly the gate of an input closes if the loss does not hold it open
_SMOOTHING = 0.02  # the share of each label that is spread over all classes, to keep the scores in bounds


class _Network(BaseEstimator):
    """What both networks share. All arrays have a first axis that counts the networks of the ensemble."""

    def __init__(
        self,
        hidden_layer_sizes: tuple[int, ...] = (96, 96),
        n_networks: int = 1,
        steps: int = 400,
        decay: float = 1.0,
        dropout: float = 0.1,
        random_state: int | None = None,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.n_networks = n_networks
        self.steps = steps
        self.decay = decay
        self.dropout = dropout
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _read(self, X: TableLike, y: ColumnLike, sample_weight: ColumnLike | None) -> tuple[Any, Any, Any]:
        if min(self.n_networks, self.steps, *self.hidden_layer_sizes or [0]) < 1 or not 0 <= self.dropout < 1:
            raise InputError(
                "a network's sizes and steps must be positive, and its dropout from 0 to below 1"
            )
        table, values = validate_data(self, X, y, accept_sparse="csr", dtype=np.float32, multi_output=True)
        weights = read_weights(sample_weight, len(values), None)
        return table, values, np.ones(len(values)) if weights is None else weights / weights.mean()

    def _train(self, X: Any, weights: Any, start: np.ndarray, errors: Callable[..., Any]) -> Self:
        """Descend from the scores `start`. `errors(scores, rows)` is the loss's gradient in the scores."""
        random = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        # The first layer starts with outputs of variance 1, however many of the inputs are rare flags.
        sample = _rows(X, random.integers(len(weights), size=(1, 1000)))[0]
        centre, spread = sample.mean(axis=0), float(sample.var(axis=0).sum()) or 1
        sizes, count = [X.shape[1], *self.hidden_layer_sizes, len(start)], self.n_networks
        scales = [spread**-0.5, *(size**-0.5 for size in sizes[1:-2]), 0]
        matrices = [
            s * random.standard_normal((count, *own), np.float32) for s, own in zip(scales, pairwise(sizes))
        ]
        biases = [np.zeros((count, 1, size), np.float32) for size in sizes[1:]]
        biases[-1] += start
        gates = np.ones((count, 1, sizes[0]), np.float32)
        parameters = [*matrices, *biases, gates]
        directions: list[Any] = [*map(_Muon, matrices[:-1]), *map(_Adam, parameters[len(matrices) - 1 :])]
        first_error = float(np.mean(errors(start, slice(None)) ** 2 * weights[:, None])) or 1
        weights, noise = weights.astype(np.float32)[:, None], 1.0
        for step, rows in zip(range(self.steps), _batches(len(weights), count, random)):
            # The less is left unexplained, the less we regularise. So one setting serves any level of noise.
            caution = min(noise, 1) ** 0.5
            inputs = _rows(X, rows) - centre
            layers, slopes = _forward(inputs * gates, matrices, biases, self.dropout * caution, random)
            error = errors(layers.pop(), rows)
            noise += 0.1 * (float(np.mean(error**2 * weights[rows])) / first_error - noise)
            *gradients, at_inputs = _backward(error * weights[rows], matrices, layers, slopes)
            gradients.append((at_inputs * inputs).sum(axis=1, keepdims=True))
            rate = _LEARNING_RATE * min(20 * (step + 1) / self.steps, 1 - step / self.steps)
            for matrix in matrices:
                matrix *= 1 - rate * self.decay * caution
            for parameter, direction, gradient in zip(parameters, directions, gradients):
                parameter -= (2 * rate if parameter is gates else rate) * direction(gradient)
            np.maximum(gates - 2 * rate * _SHRINKING, 0, out=gates)
        # Half precision halves the file, and its rounding is far below what the fit leaves uncertain.
        self.coefs_ = [matrix.astype(np.float16) for matrix in (matrices[0] * gates.mT, *matrices[1:])]
        self.intercepts_ = [bias.astype(np.float64) for bias in biases]
        self.intercepts_[0] -= (centre @ self.coefs_[0].astype(np.float64))[:, None]
        return self

    def _scores(self, X: TableLike) -> np.ndarray:
        check_is_fitted(self)
        table, blocks = validate_data(self, X, reset=False, accept_sparse="csr", dtype=np.float64), []
        for rows in np.array_split(np.arange(table.shape[0]), 1 + table.shape[0] // _PREDICTED_ROWS):
            values = _rows(table, rows[None])
            for matrix, bias in zip(self.coefs_, self.intercepts_):
                scores = values @ matrix.astype(np.float64) + bias
                values = scores * expit(scores)
            blocks.append(scores.mean(axis=0))
        return np.concatenate(blocks)


class NetworkRegressor(RegressorMixin, _Network):
    """The mean of a few small neural networks, for inputs on a scale of about 1, as from `BoundedNumbers`.

    Each input has a gate that closes unless the input helps. The learning rate rises and then falls to zero,
    and the regularisation fades as the fit improves. No rows are set aside for stopping early.

    Parameters
    ----------
    hidden_layer_sizes : tuple of int
        The widths of the hidden layers, whose activation is `x * sigmoid(x)`.
    n_networks : int
        How many networks are trained side by side, each from its own start.
    steps : int
        The number of batches of 256 rows that each network is trained on.
    decay, dropout : float
        The strength of weight decay, and the share of hidden units that each step leaves out.
    random_state : int, optional
    quantile : float, optional
        Predict this quantile of y and not its mean.

    Examples
    --------
    >>> X = np.linspace(-2, 2, 200)[:, None]
    >>> NetworkRegressor(random_state=0).fit(X, X[:, 0] ** 2).predict([[1.5]]).round(2)
    array([2.25])
    """

    def __init__(
        self,
        hidden_layer_sizes: tuple[int, ...] = (96, 96),
        n_networks: int = 1,
        steps: int = 400,
        decay: float = 1.0,
        dropout: float = 0.1,
        random_state: int | None = None,
        quantile: float | None = None,
    ) -> None:
        super().__init__(hidden_layer_sizes, n_networks, steps, decay, dropout, random_state)
        self.quantile = quantile

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: TableLike, y: ColumnLike, sample_weight: ColumnLike | None = None) -> Self:
        """Fit to X of shape (n_rows, n_columns), and y of shape (n_rows,) or (n_rows, n_outputs)."""
        table, values, weights = self._read(X, y, sample_weight)
        values, self.flat_ = values.astype(np.float64).reshape(len(values), -1), values.ndim == 1
        if self.quantile is None:
            self.centre_ = np.average(values, axis=0, weights=weights)
            spread = np.average((values - self.centre_) ** 2, axis=0, weights=weights) ** 0.5
        else:
            self.centre_ = np.quantile(values[weights > 0], self.quantile, axis=0)
            spread = np.average(np.abs(values - self.centre_), axis=0, weights=weights)
        self.scale_ = np.where(spread > 0, spread, 1)
        targets = ((values - self.centre_) / self.scale_).astype(np.float32)

        def errors(scores: np.ndarray, rows: Any) -> np.ndarray:
            above = scores - targets[rows]
            return above if self.quantile is None else (above > 0) - np.float32(self.quantile)

        return self._train(table, weights, np.zeros(values.shape[1]), errors)

    def predict(self, X: TableLike) -> np.ndarray:
        """Return the predictions, in the shape that y had."""
        values = self._scores(X) * self.scale_ + self.centre_
        return values[:, 0] if self.flat_ else values


class NetworkClassifier(ClassifierMixin, _Network):
    """The counterpart of `NetworkRegressor` for classes, or for several labels of 0 and 1.

    It has the same parameters, except for `quantile`. It is trained on slightly smoothed labels, so its
    probabilities are never quite sure. A stack's meta model sharpens them.

    Examples
    --------
    >>> X = np.linspace(-2, 2, 200)[:, None]
    >>> NetworkClassifier(random_state=0).fit(X, abs(X[:, 0]) > 1).predict([[0.0], [1.5]])
    array([False,  True])
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: TableLike, y: ColumnLike, sample_weight: ColumnLike | None = None) -> Self:
        """Fit to X of shape (n_rows, n_columns), and y of shape (n_rows,) or (n_rows, n_labels)."""
        table, labels, weights = self._read(X, y, sample_weight)
        check_classification_targets(labels)
        self.multi_label_ = labels.size > len(labels)
        self.classes_ = np.array([0, 1], labels.dtype) if self.multi_label_ else np.unique(labels)
        if len(self.classes_) < 2 or not np.isin(labels, self.classes_).all():
            raise InputError("y must have more than one class, or else several columns of 0 and 1")
        several = len(self.classes_) > 2
        holds = labels.reshape(len(labels), -1) == self.classes_[0 if several else 1 :]
        rates = (weights @ holds + 0.5) / (len(weights) + 1)
        targets = ((1 - _SMOOTHING) * holds + _SMOOTHING * rates).astype(np.float32)
        start = np.log(rates if several else rates / (1 - rates))
        return self._train(table, weights, start, lambda scores, rows: self._link(scores) - targets[rows])

    def predict_proba(self, X: TableLike) -> np.ndarray:
        """Return probabilities, of shape (n_rows, n_classes), or of each label being 1."""
        shares = self._link(self._scores(X))
        return np.hstack([1 - shares, shares]) if shares.shape[1] == 1 else shares

    def predict(self, X: TableLike) -> np.ndarray:
        """Return the likeliest classes, of shape (n_rows,) or (n_rows, n_labels)."""
        scores = self._scores(X)
        if len(self.classes_) > 2:
            return self.classes_[scores.argmax(axis=1)]
        return self.classes_[((scores if self.multi_label_ else scores[:, 0]) > 0).astype(int)]

    def _link(self, scores: np.ndarray) -> np.ndarray:
        return softmax(scores, axis=-1) if len(self.classes_) > 2 else expit(scores)


def _batches(n_rows: int, count: int, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield the rows of each step without end, in another order for each of `count` networks."""
    while True:
        order = random.permuted(np.tile(np.arange(n_rows), (count, 1)), axis=1)
        yield from np.array_split(order, max(1, round(n_rows / _BATCH_ROWS)), axis=1)


def _rows(X: Any, rows: np.ndarray) -> np.ndarray:
    return X[rows.ravel()].toarray().reshape(*rows.shape, -1) if is_sparse(X) else X[rows]


def _forward(
    inputs: np.ndarray, matrices: list[Any], biases: list[Any], dropout: float, random: np.random.Generator
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return the values of each layer, from the inputs to the scores, and the hidden layers' slopes."""
    layers, slopes = [inputs], []
    for matrix, bias in zip(matrices[:-1], biases):
        sums = layers[-1] @ matrix + bias
        sigmoid = 0.5 + 0.5 * np.tanh(0.5 * sums)  # several times quicker than `expit`
        kept = sigmoid * ((random.random(sums.shape[1:], np.float32) >= dropout) / np.float32(1 - dropout))
        layers.append(sums * kept)
        slopes.append(kept + layers[-1] * (1 - sigmoid))
    return [*layers, layers[-1] @ matrices[-1] + biases[-1]], slopes


def _backward(
    error: np.ndarray, matrices: list[Any], layers: list[Any], slopes: list[Any]
) -> list[np.ndarray]:
    """Return the loss's gradients in the matrices, then in the biases, and last in the inputs."""
    of_matrices: list[np.ndarray] = []
    of_biases: list[np.ndarray] = []
    for matrix, layer, slope in reversed(list(zip(matrices, layers, [1, *slopes]))):
        of_matrices.insert(0, layer.mT @ error)
        of_biases.insert(0, error.sum(axis=1, keepdims=True))
        error = (error @ matrix.mT) * slope
    return [*of_matrices, *of_biases, error]


class _Adam:
    """Turns gradients into steps of about 1 in each entry (Kingma and Ba, 2015)."""

    def __init__(self, parameter: np.ndarray) -> None:
        self.mean, self.square, self.count = np.zeros_like(parameter), np.zeros_like(parameter), 0

    def __call__(self, gradient: np.ndarray) -> np.ndarray:
        self.count += 1
        self.mean += 0.1 * (gradient - self.mean)
        self.square += 0.05 * (gradient**2 - self.square)
        return self.mean / (1 - 0.9**self.count) / (np.sqrt(self.square / (1 - 0.95**self.count)) + 1e-6)


class _Muon:
    """Turns a matrix's gradients into steps that are equally long in all directions (Jordan et al., 2024)."""

    def __init__(self, parameter: np.ndarray) -> None:
        self.mean = np.zeros_like(parameter)

    def __call__(self, gradient: np.ndarray) -> np.ndarray:
        self.mean += 0.1 * (gradient - self.mean)
        step, is_tall = 0.9 * self.mean + 0.1 * gradient, gradient.shape[1] > gradient.shape[2]
        step = (step.mT if is_tall else step) / (np.linalg.norm(step, axis=(1, 2), keepdims=True) + 1e-12)
        for _ in range(3):  # each round of this polynomial draws the singular values towards 1
            gram = step @ step.mT
            step = 3.4445 * step + (2.0315 * (gram @ gram) - 4.775 * gram) @ step
        return 0.3 * step.shape[2] ** 0.5 * (step.mT if is_tall else step)
