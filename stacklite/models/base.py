"""How both default meta models are fitted: a convex fit for each output, then raw columns and the metric."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from stacklite.data.labels import Target
from stacklite.data.tables import Table, index_of, names_of, take_rows
from stacklite.data.vectors import read_groups, read_weights
from stacklite.errors import InputError, quote
from stacklite.metrics.answers import Answers
from stacklite.metrics.scoring import Metric, read_metric
from stacklite.models.heads import Head
from stacklite.models.layout import (
    MemberReader,
    Members,
    Source,
    checked_members,
    leading_numbers,
    sources_of,
)
from stacklite.models.losses import Coefficients, QuantileLoss, TweedieLoss
from stacklite.models.passthrough import RawEncoder, Splits, fit_correction, fit_encoder, inner_splits
from stacklite.models.problem import Problem
from stacklite.models.search import guarded_search
from stacklite.process import muted
from stacklite.types import ColumnLike, MetricLike, TableLike

_MOST_SEARCHED = 6  # members whose weights a search moves one by one


@dataclass(frozen=True, eq=False)
class MetaRows:
    """The training rows as a default meta model has read them."""

    columns: np.ndarray  # (n_columns, n_rows), the members'
    design: Any  # the encoded raw columns, or None
    y: np.ndarray  # (n_rows, n_outputs)
    row_weights: np.ndarray
    weighted: bool
    groups: np.ndarray | None
    time_ordered: bool
    gap: int
    metric: Metric | None

    def splits(self) -> Splits:
        return inner_splits(len(self.y), self.groups, self.time_ordered, self.gap)

    def merit(self, answers: Answers, rows: np.ndarray | slice = slice(None)) -> float:
        assert self.metric is not None
        y = self.y[rows, 0] if self.y.shape[1] == 1 else self.y[rows]
        return self.metric.merit(answers, y, self.row_weights[rows] if self.weighted else None)


class Solution(NamedTuple):
    """One output's coefficients, on the problem's centred terms and on the raw columns."""

    problem: Problem
    fit: Coefficients
    raw_coef: np.ndarray | None = None

    def outputs(self, design: Any) -> np.ndarray:
        """Return the outputs for the training rows, of shape (width, n_rows)."""
        return self.fit(self.problem.terms) + (0 if self.raw_coef is None else (design @ self.raw_coef).T)


class DefaultMeta(MemberReader):
    """The base of `LogPool` and `NonNegativeBlend`."""

    penalty: float
    encoder_: RawEncoder | None
    heads_: tuple[Head, ...]

    def _read_target(self, y: Any, table: Table) -> tuple[Target, np.ndarray]:
        """Read y as values or class codes."""
        raise NotImplementedError

    def _guess_members(self, names: list[Any], columns: np.ndarray, n_outputs: int) -> Members:
        """Guess which members the leading numeric columns belong to, if `members` is not given."""
        raise NotImplementedError

    def _choices(self, rows: MetaRows) -> tuple[Sequence[Any], bool]:
        """Return the convex fits to try for the metric, and whether a search must finish their work."""
        raise NotImplementedError

    def _problem(self, sources: tuple[Source, ...], rows: MetaRows, y: np.ndarray, choice: Any) -> Problem:
        """Set up the fit of one output for one of those choices."""
        raise NotImplementedError

    def _source_weights(self, solution: Solution) -> np.ndarray:
        """Return the weight to report for each source."""
        raise NotImplementedError

    def _answers(self, outputs: np.ndarray, rule: np.ndarray | None = None) -> Answers:
        """Turn the finished outputs of all heads, of shape (n_rows, n_outputs * width), into answers."""
        raise NotImplementedError

    def _choose_rule(self, solutions: Sequence[Solution], rows: MetaRows) -> np.ndarray | None:
        return None

    def fit(
        self,
        X: TableLike,
        y: ColumnLike,
        sample_weight: ColumnLike | None = None,
        groups: ColumnLike | None = None,
        time_ordered: bool = False,
        gap: int = 0,
        metric: MetricLike | Metric | None = None,
    ) -> Self:
        """Fit to out-of-fold predictions.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n_rows, n_columns)
        y : array of shape (n_rows,) or (n_rows, n_outputs)
            For classes, several columns hold 0 and 1.
        sample_weight : array of shape (n_rows,), optional
            Only their proportions matter.
        groups : array of shape (n_rows,), optional
        time_ordered : bool
            The folds that test the raw columns keep `groups` whole, or the rows' order.
        gap : int
            In time order, the rows that those folds skip before their held-out ones.
        metric : str, scorer or function, optional
            What the model should be good at, as for `leaderboard`. A stack passes its own.
        """
        rows = self._read_rows(X, y, sample_weight, groups, time_ordered, gap, metric)
        choices, searches = self._choices(rows)
        candidates = (
            [self._solve(problem, rows) for problem in self._problems(rows, choice)] for choice in choices
        )
        solutions = next(candidates)
        if searches:
            with muted():  # the metric may warn about trials that are thrown away
                solutions = max(
                    [solutions, *candidates], key=lambda own: rows.merit(self._answers(finished(own, rows)))
                )
                for output in range(len(solutions)):
                    solutions[output] = self._searched(solutions, output, rows)
        self.heads_ = tuple(problem.head_for(fit, raw_coef) for problem, fit, raw_coef in solutions)
        weights = np.zeros(len(self.members_))
        for head, solution in zip(self.heads_, solutions):
            np.add.at(weights, [source.member for source in head.sources], self._source_weights(solution))
        weights /= (weights.sum() or 1) if is_classifier(self) else len(solutions)
        self.weights_ = {name: w for (name, _, _), w in zip(self.members_, weights.tolist())}
        if is_classifier(self):
            self.rule_ = self._choose_rule(solutions, rows)
        return self

    def answers_without_each(
        self, X: Table, y: np.ndarray, new: Table, **arguments: Any
    ) -> list[Answers] | None:
        """Fit to X and answer for `new` rows: first with all members, then without each in turn.

        This is much faster than fitting anew. It gives None where raw columns or a search would take part.
        """
        rows = self._read_rows(X, y, **arguments)
        choices, searches = self._choices(rows)
        if searches or rows.design is not None:
            return None
        columns, each_output = self._split(new)[0], []
        for problem in self._problems(rows, choices[0]):
            whole, terms = problem.solve(), problem.terms_of(columns)
            fits = [whole, *problem.solve_without_each(whole, len(self.members_))]
            each_output.append([(Solution(problem, fit), problem.head.finish(fit(terms)).T) for fit in fits])
        variants = (zip(*variant) for variant in zip(*each_output))
        return [self._answers(np.hstack(outputs), self._choose_rule(own, rows)) for own, outputs in variants]

    def _read_rows(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        time_ordered: bool = False,
        gap: int = 0,
        metric: Any = None,
    ) -> MetaRows:
        table = self._table(X, reset=True)
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        target, encoded = self._read_target(y, table)
        if not isinstance(metric, Metric | None):
            metric = read_metric(metric, target, encoded, to_fit=True)
        targets = encoded.reshape(table.shape[0], -1)
        if not isinstance(self.penalty, Real) or not 0 <= float(self.penalty) < np.inf:
            raise InputError(f"penalty must be a number, zero or more, not {quote(self.penalty)}")
        row_weights = read_weights(sample_weight, len(targets), index_of(table))
        codes = read_groups(groups, len(targets), index_of(table))
        weighted = row_weights is not None
        if row_weights is None:
            row_weights = np.ones(len(targets))
        else:
            rows = None if row_weights.all() else np.flatnonzero(row_weights)
            table, targets, row_weights = (take_rows(part, rows) for part in (table, targets, row_weights))
            codes = None if codes is None else take_rows(codes, rows)
            # They sum to the effective number of rows, so that their unit does not move the penalty.
            row_weights = row_weights / row_weights.max()
            row_weights *= row_weights.sum() / (row_weights @ row_weights)
        n_outputs = targets.shape[1]
        if self.members is None:
            numbers = leading_numbers(table)
            self.members_ = self._guess_members(list(names_of(table))[: len(numbers)], numbers, n_outputs)
        else:
            self.members_ = checked_members(self.members, table.shape[1])
        columns, raw = self._split(table)
        self.encoder_ = fit_encoder(raw) if raw.shape[1] else None
        design = self.encoder_(raw) if self.encoder_ else None
        return MetaRows(columns, design, targets, row_weights, weighted, codes, time_ordered, gap, metric)

    def _problems(self, rows: MetaRows, choice: Any) -> Iterator[Problem]:
        for output, y in enumerate(rows.y.T):
            yield self._problem(sources_of(self.members_, output, rows.y.shape[1]), rows, y, choice)

    def _solve(self, problem: Problem, rows: MetaRows) -> Solution:
        """Weigh the members, then add what the raw columns explain of the rest."""
        solution = Solution(problem, problem.solve())
        # A correction is one Newton step, which does not go all the way under these losses.
        rounds = 3 if isinstance(problem.loss, QuantileLoss | TweedieLoss) else 1
        for _ in range(0 if rows.design is None else rounds):
            outputs, (_, fit, raw_coef) = solution.outputs(rows.design), solution
            scale, coef, shift = fit_correction(
                rows.design, outputs, problem.loss, rows.groups, rows.time_ordered, rows.gap
            )
            fit = Coefficients(scale * fit.weights, scale * fit.intercept + shift)
            raw_coef = coef if raw_coef is None else scale * raw_coef + coef
            solution = Solution(problem, fit, raw_coef if raw_coef.any() else None)
            if not coef.any():
                break
        return solution

    def _searched(self, solutions: Sequence[Solution], output: int, rows: MetaRows) -> Solution:
        """Move one output's heaviest weights, their sum and the intercept to where the metric is best."""
        problem, fit, _ = solution = solutions[output]
        terms, width, each = problem.terms, len(fit.intercept), problem.head.weights.shape[1]
        heaviest = each * np.argsort(-self._source_weights(solution), kind="stable")[:_MOST_SEARCHED]
        usual, outputs = finished(solutions, rows), solution.outputs(rows.design)
        errors = np.abs(problem.loss.targets - outputs).mean()
        unit = 3 * (1.0 if is_classifier(self) or isinstance(problem.loss, TweedieLoss) else errors)
        raw_part, total = outputs - fit(terms), fit.weights.sum()

        def moved(move: np.ndarray) -> Coefficients:
            weights = fit.weights.copy()
            weights[heaviest] = np.maximum(weights[heaviest] + total * move[width + 1 :], 0)
            weights *= (1 + move[width]) * total / (weights.sum() or 1)
            return Coefficients(weights, fit.intercept + unit * move[:width])

        def merit(move: np.ndarray, chosen: np.ndarray) -> float:
            trial, own = usual[chosen], moved(move)(terms[..., chosen]) + raw_part[:, chosen]
            trial[:, output * width : (output + 1) * width] = problem.head.finish(own).T
            return rows.merit(self._answers(trial), chosen)

        move = guarded_search(merit, width + 1 + len(heaviest), len(usual), rows.splits())
        return solution._replace(fit=moved(move))

    def _outputs(self, X: Any) -> np.ndarray:
        """Return the heads' finished outputs side by side, of shape (n_rows, n_outputs * width)."""
        check_is_fitted(self, "heads_")
        columns, raw = self._split(self._table(X, reset=False))
        outputs = [head(columns).T for head in self.heads_]
        if self.encoder_ and any(head.raw_coef is not None for head in self.heads_):
            design = self.encoder_(raw)
            for output, head in zip(outputs, self.heads_):
                if head.raw_coef is not None:
                    output += design @ head.raw_coef
        return np.hstack([head.finish(output) for output, head in zip(outputs, self.heads_)])


def finished(solutions: Sequence[Solution], rows: MetaRows) -> np.ndarray:
    """Return the finished outputs for the training rows, as `DefaultMeta._outputs` does for new ones."""
    return np.hstack([own.problem.head.finish(own.outputs(rows.design)).T for own in solutions])
