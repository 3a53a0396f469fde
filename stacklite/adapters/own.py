"""Converters for our own meta models, and for what stands around them."""

from itertools import pairwise
from typing import Any

import numpy as np

from stacklite.adapters.flow import Flow, entries, predictor_form
from stacklite.forms import Finite, Form, Link, affine, chain, columnwise, concat, lookup, select
from stacklite.forms.builders import both_classes, classify, clipped, logistic, one_hot
from stacklite.models.heads import BoundedHead, LogHead

# A form, and the weights with which its outputs add to the scores of one head.
Part = tuple[Form, np.ndarray]


def non_negative_blend(estimator: Any, method: str, flow: Flow) -> Form:
    def members(head: Any) -> list[Part]:
        terms: Form = select(source.columns.start for source in head.sources)
        if isinstance(head, LogHead) and head.sources:
            terms = chain(
                terms, columnwise("maximum", head.floors), columnwise("add", head.offset), Link("log")
            )
        return [(terms, head.weights)]

    def finish(head: Any) -> Form:
        unlog = chain(Link("exp"), columnwise("add", -head.offset)) if isinstance(head, LogHead) else chain()
        return chain(unlog, columnwise("maximum", head.lowest)) if isinstance(head, BoundedHead) else chain()

    return _heads(estimator, flow, members, finish)


def log_pool(estimator: Any, method: str, flow: Flow) -> Form:
    scores = _heads(estimator, flow, _pooled, lambda head: chain())
    if method == "predict" and (rule := estimator.rule_) is not None:
        if rule.ndim == 1:
            return chain(scores, Link("sigmoid"), columnwise("greater", rule))
        return chain(scores, Link("softmax"), affine(rule), Link("argmax"))
    if len(estimator.heads_) > 1:
        ends = {"predict_proba": Link("sigmoid"), "predict": columnwise("greater", 0)}
        return chain(scores, ends.get(method, chain()))
    width = scores.outputs(len(flow))
    return chain(scores, classify(method, width, logistic(width)))


def decision_rule(ruled: Any, method: str, flow: Flow) -> Form:
    if method != "predict":
        return predictor_form(ruled.estimator, method, flow)
    answer, width = predictor_form(ruled.estimator, ruled.method, flow), ruled.pool.n_features_in_
    last = select(range(answer.outputs(len(flow)))[-width:])
    return chain(answer, last, log_pool(ruled.pool, method, flow.numbers(width)))


def average(estimator: Any, method: str, flow: Flow) -> Form:
    flow.as_numbers()
    width, ends = estimator.width_, np.cumsum([0, *(own for _, _, own in estimator.members_)])
    blocks = (
        chain(select(range(start, end)), chain() if end - start == width else one_hot(width))
        for start, end in pairwise(ends)
    )
    total = affine(np.kron(estimator.votes_[:, None], np.eye(width)))
    mean = chain(Finite(False), concat(*blocks), total, columnwise("divide", estimator.votes_.sum()))
    if estimator.n_classes and method == "predict":
        return chain(mean, Link("argmax") if estimator.n_classes > 2 else columnwise("greater", 0.5))
    return chain(mean, both_classes()) if estimator.n_classes and width == 1 else mean


def _heads(estimator: Any, flow: Flow, members: Any, finish: Any) -> Form:
    """Put the heads' outputs side by side. Picking the columns in use first keeps sparse rows cheap."""
    n_members = sum(width for _, _, width in estimator.members_)
    flow.take(range(n_members)).as_numbers()
    places = {position: position for position in range(n_members)}
    forms = []
    for head in estimator.heads_:
        parts = members(head)
        if head.raw_coef is not None:
            parts += _raw(estimator.encoder_, head.raw_coef, flow, n_members, places)
        branches, matrices = zip(*parts)
        forms.append(chain(concat(*branches), affine(np.vstack(matrices), head.intercept), finish(head)))
    if len(places) == n_members:
        return chain(select(places) if n_members < len(flow) else chain(), Finite(False), concat(*forms))
    checked = concat(chain(select(range(n_members)), Finite(False)), select(range(n_members, len(places))))
    return chain(select(places), checked, concat(*forms))


def _pooled(head: Any) -> list[Part]:
    width = len(head.intercept)
    weighty = np.flatnonzero(head.weights.any(axis=1))
    plain = [number for number in weighty if head.calibrations[number] is None]
    calibrated = [number for number in weighty if head.calibrations[number] is not None]
    columns = (c for n in plain for c in range(head.sources[n].columns.start, head.sources[n].columns.stop))
    branches = [chain(select(columns), clipped(0, 1))]
    branches += [_calibrated_member(head.sources[n], head.calibrations[n]) for n in calibrated]
    on_log, on_linear = (np.kron(w[:, None], np.eye(width)) for w in head.weights[plain + calibrated].T)
    count = len(plain + calibrated)
    floored: Form
    if width == 1:  # the log odds need both classes
        floored = affine(
            np.hstack([np.eye(count), -np.eye(count)]), np.repeat([head.floor[1], 1 + head.floor[0]], count)
        )
        on_log = np.vstack([on_log, -on_log])
    else:
        floored = columnwise("add", np.tile(head.floor, count))
    terms = chain(concat(*branches), concat(chain(floored, Link("log")), chain()))
    return [(terms, np.vstack([on_log, head.slope * on_linear]))]


def _calibrated_member(source: Any, calibration: Any) -> Form:
    width = len(calibration.intercept)
    return chain(
        select(range(source.columns.start, source.columns.stop)),
        one_hot(width) if source.kind == "label" and width > 1 else chain(),
        affine(calibration.coef.T, calibration.intercept),
        logistic(width),
    )


def _raw(encoder: Any, coef: np.ndarray, flow: Flow, first: int, places: dict[int, int]) -> list[Part]:
    """Convert the raw columns that have a coefficient, and add their positions to `places`."""

    def pick(positions: Any) -> Form:
        return select([places.setdefault(first + p, len(places)) for p in positions])

    numbers = np.array(encoder.numbers, dtype=int)
    flow.take(first + p for p in numbers if encoder.schema.types[p].kind == "number").as_numbers()
    sizes = [len(numbers), len(encoder.flagged), *map(len, encoder.levels.values())]
    of_numbers, of_flags, *of_levels = np.split(coef, np.cumsum(sizes)[:-1])
    used = of_numbers.any(axis=1)
    tame = chain(
        pick(numbers[used]),
        columnwise("add", -encoder.means[used]),
        columnwise("divide", encoder.scales[used]),
        clipped(-encoder.reach, encoder.reach),
        columnwise("fill", 0),
    )
    parts = [(tame, of_numbers[used])]
    if len(of_flags):
        parts.append((chain(pick(numbers[encoder.flagged]), Link("isnan")), of_flags))
    for (position, levels), of_level in zip(encoder.levels.items(), of_levels):
        if (kept := np.flatnonzero(of_level.any(axis=1))).size:
            keys = flow.keys(first + position, [levels[level] for level in kept])
            codes = lookup([(keys, range(len(keys)), -1, -1)])
            parts.append((chain(pick([position]), codes, one_hot(len(keys))), of_level[kept]))
    return parts


def column_reader(estimator: Any, flow: Flow) -> tuple[Form, Flow]:
    positions, schema = estimator.inputs.positions, estimator.inputs.schema
    # Text that becomes categories travels as the same codes.
    columns = tuple(
        column._replace(kind=wanted.kind) if wanted.kind == "category" and column.kind == "text" else column
        for column, wanted in zip(flow.take(positions).columns, schema.types)
    )
    return select(positions), Flow(schema.container, columns, flow.survey)


PREDICTORS = {
    **entries("stacklite", "Average", average, "weights members n_classes"),
    **entries("stacklite", "DecisionRule", decision_rule, "estimator method pool"),
    **entries("stacklite", "LogPool", log_pool, "members n_classes penalty"),
    **entries("stacklite", "NonNegativeBlend", non_negative_blend, "members penalty"),
}
TRANSFORMERS = entries("stacklite", "ColumnReader", column_reader, "inputs")
