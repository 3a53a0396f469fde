"""Step four: the members' columns side by side."""

from collections.abc import Iterable, Mapping
from typing import Any

from stacklite.artifact import Member
from stacklite.data.casting import normalise, recast_columns
from stacklite.data.tables import as_table, index_of
from stacklite.data.vectors import check_aligned
from stacklite.errors import InputError, InputTypeError, quote
from stacklite.predictions import MetaMatrix, Predictions

Block = Member | Predictions


def build_meta_matrix(
    predictions: Mapping[str, Block] | Iterable[Block] | Block, raw: Any = None
) -> MetaMatrix:
    """Put models' columns side by side, with raw columns last.

    Parameters
    ----------
    predictions
        The result of `oof_predict`, or several results of `blend_predict`.
    raw : table of shape (n_rows, n_raw), optional
        Columns of X to pass through, as from `select_features`. Their dtypes are kept.

    Returns
    -------
    MetaMatrix
        It knows whether it is out of fold; `to_frame()` gives the DataFrame.
    """
    if isinstance(predictions, Mapping):
        predictions = predictions.values()
    blocks = tuple(map(_as_predictions, predictions if isinstance(predictions, Iterable) else [predictions]))
    if not blocks:
        raise InputError("a meta matrix needs at least one model's predictions")
    matrix = MetaMatrix(blocks)
    for block in blocks[1:]:
        if len(block) != len(matrix) or block.target != blocks[0].target:
            raise InputError(
                f"models {quote(blocks[0].name)} and {quote(block.name)} differ in rows or classes"
            )
        if block.index is not None and not block.index.equals(matrix.index):
            raise InputError(f"model {quote(block.name)} predicted rows with another index than the rest")
    if len({block.name for block in blocks}) < len(blocks):
        raise InputError("each model can be in a meta matrix only once; duplicate names were given")
    table = None if raw is None else as_table(raw)
    if table is None or table.shape[1] == 0:
        return matrix
    check_aligned(
        "raw", table if index_of(table) is not None else range(table.shape[0]), len(matrix), matrix.index
    )
    normalised = normalise(table)[0]
    return MetaMatrix(blocks, normalised.copy(), recast_columns(table, normalised))


def _as_predictions(block: Block) -> Predictions:
    if isinstance(block, Predictions):
        return block
    if not isinstance(block, Member):
        raise InputTypeError(
            f"expected results of oof_predict or blend_predict, not a {type(block).__name__}; "
            "predictions made elsewhere join a stack through Outside"
        )
    if block.oof is None:
        raise InputError(
            f"{block.title} has no out-of-fold predictions: it was loaded or imported without them"
        )
    return block.oof
