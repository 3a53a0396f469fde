"""Trying the final model out before the members are fitted, so that it does not fail after all their work."""

from contextlib import suppress
from typing import Any

import numpy as np

from stacklite.data.tables import library_of, take_rows
from stacklite.errors import StackliteError, blaming, quote
from stacklite.folds import Folds
from stacklite.predictions import Predictions, output_names
from stacklite.process_state import recorded_warnings
from stacklite.spec import StackSpec
from stacklite.training.meta import TITLE, plan_meta
from stacklite.training.recipe import output_kind, resolve_method
from stacklite.training.scheduler import run_plan
from stacklite.training.training_set import TrainingSet
from stacklite.training.traits import pieces_of

_TRIAL_ROWS = 100
_LONG_CELLS = 200_000  # rows times members times folds, from which a trial costs little beside them


def rehearse_meta(spec: StackSpec, raw: TrainingSet, folds: Folds, title: str = TITLE) -> None:
    """Plan the final model on made-up predictions beside the raw columns; before long work, run it too."""
    blocks = _made_up_predictions(spec, raw, folds)

    def plan(rows: np.ndarray | None) -> Any:
        data = raw.subset(rows)
        own = (Predictions(b.name, b.kind, b.target, take_rows(b.values, rows)) for b in blocks)
        return plan_meta(spec.meta, data.behind(own), data, spec.seed, title)

    next(plan(None))
    pieces = pieces_of(spec.meta)
    long = raw.n_rows * len(spec.models) * len(folds) > _LONG_CELLS
    if long and pieces and all(library_of(piece) == "sklearn" for piece in pieces):
        covered = np.flatnonzero(folds.covered)
        with recorded_warnings([]):
            with suppress(StackliteError):
                run_plan(plan(covered[:: max(1, len(covered) // _TRIAL_ROWS)]), n_jobs=1)
                return
            run_plan(plan(None))  # the few rows may have been to blame


def _made_up_predictions(spec: StackSpec, raw: TrainingSet, folds: Folds) -> list[Predictions]:
    generator, uncovered, task, blocks = np.random.default_rng(0), ~folds.covered, raw.target.task, []
    for model in spec.models:
        estimator = model.estimator
        with blaming(f"model {quote(model.name)}"):
            kind = output_kind(estimator, resolve_method(estimator, model.method, task), task) or "label"
        width = len(output_names(model.name, kind, raw.target))
        values = np.resize(generator.random(1009), (raw.n_rows, width))
        values = values.round() if kind == "label" else values
        values[uncovered] = np.nan
        blocks.append(Predictions(model.name, kind, raw.target, values))
    return blocks
