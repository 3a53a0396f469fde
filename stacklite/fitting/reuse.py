"""Reuse: a member needs no new fit if everything that decides its fit has the same fingerprint."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import scipy
import sklearn

from stacklite.errors import InputError, InputTypeError
from stacklite.fitting.recipe import Recipe
from stacklite.fitting.training_set import TrainingSet
from stacklite.values.artifact import Member, StackArtifact
from stacklite.values.fingerprints import fingerprint
from stacklite.values.folds import Folds
from stacklite.values.specs import Outside, StackSpec


def reusable(reuse: Any) -> dict[str | None, Member]:
    """Return the members of earlier stacks, each under the fingerprint of its fit."""
    found: dict[str | None, Member] = {}
    for earlier in (
        [reuse] if isinstance(reuse, StackArtifact | Mapping) or not isinstance(reuse, Iterable) else reuse
    ):
        if isinstance(earlier, StackArtifact):
            earlier = earlier.members
        for member in earlier.values() if isinstance(earlier, Mapping) else [earlier]:
            if not isinstance(member, Member):
                raise InputTypeError(
                    f"reuse takes fitted stacks or their members, not a {type(member).__name__}"
                )
            if member.oof is None:
                raise InputError(
                    f"cannot reuse {member.title}: its stack was saved or made without out-of-fold results"
                )
            if member.key is not None and not (member.key in found and found[member.key].estimators):
                found[member.key] = member
    return found


def reuse_keys(recipes: Sequence[Recipe], data: TrainingSet, folds: Folds) -> list[str | None]:
    """Return the fingerprint of each recipe's fit, or None where it must be fitted again in any case.

    The member's name does not count, and neither do the columns of a frame that it does not read.
    """

    @cache
    def content(position: int | None) -> str | None:
        return (
            _whole_fingerprint(data.X) if position is None else _column_fingerprint(data.X.iloc[:, position])
        )

    @cache
    def index() -> str | None:
        return "" if data.index is None else _column_fingerprint(pd.Series(data.index.to_flat_index()))

    versions = [library.__version__ for library in (np, pd, scipy, sklearn)]
    shared = [
        data.target,
        data.y,
        data.weights,
        folds.fingerprint,
        versions,
        sklearn.get_config()["transform_output"],
    ]
    common, keys = fingerprint(shared), []
    for recipe in recipes:
        inputs, spec = recipe.inputs, recipe.spec
        by_name = data.schema.container == "frame"
        columns = (
            [content(position) for position in inputs.positions]
            if by_name
            else [content(None), inputs.positions]
        )
        model = [recipe.given, recipe.seed, recipe.method, spec.serve, spec.fit_params, spec.stop_fraction]
        shape = [inputs.schema.names, inputs.flat, _types(recipe) if by_name else None]
        # An estimator that we do not know may read the index.
        columns.append(index() if inputs.may_write or isinstance(recipe.given, StackSpec | Outside) else "")
        keys.append(
            None if None in (common, *columns) else fingerprint([common, columns, shape, model], lasting=True)
        )
    return keys


def adopt(member: Member, recipe: Recipe, data: TrainingSet, folds: Folds) -> Member:
    """Give an earlier member its new name, and its columns' positions in the new table."""
    assert member.oof is not None
    oof = replace(member.oof, name=recipe.spec.name, index=data.index, folds=folds)
    return replace(member, name=recipe.spec.name, inputs=recipe.inputs, spec=recipe.spec, oof=oof)


def _types(recipe: Recipe) -> list[tuple[Any, ...]]:
    return [(t.kind, t.dtype, t.levels, t.ordered) for t in recipe.inputs.schema.types]


def _bytes_fingerprint(*arrays: np.ndarray) -> str:
    sha = hashlib.sha256()
    for array in arrays:
        by_column = array.flags.f_contiguous and not array.flags.c_contiguous
        sha.update(f"{array.dtype}{array.shape}{by_column}".encode())
        sha.update(np.ascontiguousarray(array.T if by_column else array).reshape(-1).view(np.uint8).data)
    return sha.hexdigest()


def _whole_fingerprint(table: Any) -> str | None:
    if not isinstance(table, np.ndarray):
        return _bytes_fingerprint(table.data, table.indices, table.indptr, np.array(table.shape))
    return fingerprint(table) if table.dtype == object else _bytes_fingerprint(table)


def _column_fingerprint(column: pd.Series) -> str | None:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return _bytes_fingerprint(column.cat.codes.to_numpy())
    if column.dtype.kind == "M":
        return _bytes_fingerprint(column.to_numpy(dtype="datetime64[us]"))
    if isinstance(column.dtype, np.dtype) and column.dtype != object:
        return _bytes_fingerprint(column.to_numpy())
    if pd.api.types.infer_dtype(column) != "string":
        return fingerprint(column.tolist())
    codes, texts = pd.factorize(column)
    return fingerprint([codes, repr(texts.tolist()), str(column.dtype)])
