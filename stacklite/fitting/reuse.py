"""Reuse: a member needs no new fit if everything that decides its fit has the same fingerprint."""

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
from stacklite.values.artifact import StackArtifact
from stacklite.values.fingerprints import fingerprint
from stacklite.values.fitted import Member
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
    def content(position: int | None) -> object:
        """The fingerprint of a frame's column, or of a whole array. Those of plain numbers are at hand."""
        column = data.schema.types[position or 0]
        if data.schema.container != "sparse" and column.kind == "number" and column.dtype != "object":
            return (
                fingerprint(data.origin.columns) if position is None else int(data.origin.columns[position])
            )
        return fingerprint(data.X if position is None else data.X.iloc[:, position].array)

    versions = [library.__version__ for library in (np, pd, scipy, sklearn)]
    output = sklearn.get_config()["transform_output"]
    common, keys = fingerprint([data.target, data.y, data.weights, folds.fingerprint, versions, output]), []
    for recipe in recipes:
        inputs, spec = recipe.inputs, recipe.spec
        if data.schema.container == "frame":
            # Each type is spelled out once, since a wide table repeats a few.
            types = {own: fingerprint(own) for own in inputs.schema.distinct}
            columns: list[object] = [*map(content, inputs.positions), *map(types.get, inputs.schema.types)]
        else:
            columns = [content(None), inputs.positions, inputs.schema.distinct]
        # An estimator that we do not know may read the index.
        if data.index is not None and (inputs.may_write or isinstance(recipe.given, StackSpec | Outside)):
            columns.append(fingerprint(data.index.to_flat_index().array))
        model = [recipe.given, recipe.seed, recipe.method, spec.serve, spec.fit_params, spec.stop_fraction]
        whole = [common, columns, inputs.schema.names, inputs.flat, model]
        keys.append(None if None in (common, *columns) else fingerprint(whole, lasting=True))
    return keys


def adopt(member: Member, recipe: Recipe, data: TrainingSet, folds: Folds) -> Member:
    """Give an earlier member its new name, and its columns' positions in the new table."""
    assert member.oof is not None
    oof = replace(member.oof, name=recipe.spec.name, index=data.index, folds=folds)
    return replace(member, name=recipe.spec.name, inputs=recipe.inputs, spec=recipe.spec, oof=oof)
