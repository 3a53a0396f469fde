"""How scikit-learn's estimators are fitted."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn import ensemble, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.feature_selection import RFE
from sklearn.impute import SimpleImputer
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.preprocessing import FunctionTransformer, TargetEncoder

from stacklite.adapters.contract import NUMBER, TEXT, Adapter, Refused, Settings, Values, text_as_categories
from stacklite.adapters.traits import tags
from stacklite.adapters.walk import is_pipeline, last_step, parameters, pieces_of, wrapped
from stacklite.data.casting import describe
from stacklite.data.schema import ColumnType, Schema
from stacklite.data.tables import library_of
from stacklite.errors import InputTypeError

FORESTS = (
    *(ensemble.RandomForestClassifier, ensemble.RandomForestRegressor),
    *(ensemble.ExtraTreesClassifier, ensemble.ExtraTreesRegressor),
)
_HISTOGRAMS = (ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor)
_COMMITTEES = (
    *(ensemble.VotingClassifier, ensemble.VotingRegressor),
    *(ensemble.StackingClassifier, ensemble.StackingRegressor),
)
# Like the searches, these wrappers hand the keyword arguments of `fit` on to their estimator.
_FORWARDERS = (
    *(CalibratedClassifierCV, TransformedTargetRegressor, RFE),
    *(MultiOutputClassifier, MultiOutputRegressor),
)
_FORGETFUL = ("compose", "ensemble", "linear_model", "naive_bayes", "pipeline", "preprocessing", "tree")


class ScikitLearn(Adapter):
    library = "sklearn"

    def runs_user_code(self, estimator: Any) -> bool:
        return isinstance(estimator, FunctionTransformer) or super().runs_user_code(estimator)

    def forgets_rows(self, estimator: Any) -> bool:
        return package_of(estimator) in _FORGETFUL

    def uses_threads(self, estimator: Any) -> bool:
        threaded = isinstance(estimator, (*FORESTS, ensemble.RandomTreesEmbedding))
        return threaded or package_of(estimator) == "neighbors"

    def predicts_on_threads(self, estimator: Any) -> bool:
        return isinstance(estimator, _HISTOGRAMS) or super().predicts_on_threads(estimator)

    def seeded(self, estimator: Any, seed: int, stratified: bool) -> Settings:
        given = parameters(estimator)
        untouched = all(given.get(key, "deprecated") == "deprecated" for key in ("random_state", "shuffle"))
        if isinstance(estimator, TargetEncoder) and untouched and isinstance(given["cv"], int):
            # From scikit-learn 1.9 on, a target encoder can be seeded only through its splitter.
            kind = StratifiedKFold if stratified and given["target_type"] != "continuous" else KFold
            return {"cv": kind(given["cv"], shuffle=True, random_state=seed)}
        return super().seeded(estimator, seed, stratified)

    def refuses(self, estimator: Any) -> set[Refused]:
        if (known := tags(estimator)) is None or known.no_validation:
            return set()
        takes: dict[Refused, bool] = {
            "dates": False,
            "text": parameters(estimator).get("categorical_features") is not None,
            "NaN": known.input_tags.allow_nan,
        }
        return {what for what, taken in takes.items() if not taken}

    def wanted_types(self, estimator: Any, schema: Schema, values: Values) -> tuple[ColumnType, ...]:
        by_dtype = isinstance(parameters(estimator).get("categorical_features"), str)
        return text_as_categories(schema, values) if by_dtype else schema.types

    def fitted_types(self, estimator: Any, width: int) -> Sequence[ColumnType] | None:
        known, has_categories = tags(estimator), getattr(estimator, "is_categorical_", None) is not None
        if known is None or has_categories or library_of(estimator) != self.library:
            return None
        if hasattr(estimator, "categories_"):
            found = [describe(pd.DataFrame(levels)).types[0] for levels in estimator.categories_]
            return [NUMBER if column.kind == "number" else column for column in found]
        if isinstance(estimator, SimpleImputer) and estimator.statistics_.dtype == object:
            if estimator.strategy == "constant" and not isinstance(estimator.statistics_[0], str):
                return None
            return [TEXT if isinstance(fill, str) else NUMBER for fill in estimator.statistics_]
        if isinstance(estimator, FunctionTransformer):
            return [NUMBER] * width if isinstance(estimator.func, np.ufunc) else None
        if not known.input_tags.two_d_array:
            return [TEXT] if known.input_tags.string else None
        inner = wrapped(estimator)
        is_plain = inner is None or (library_of(inner) == "sklearn" and not is_pipeline(inner))
        return [NUMBER] * width if is_plain else None


def package_of(estimator: Any) -> str | None:
    """The public subpackage of scikit-learn that defines the estimator's class, such as "tree"."""
    return type(estimator).__module__.split(".")[1] if library_of(estimator) == "sklearn" else None


def weight_keywords(estimator: Any) -> tuple[str, ...]:
    """The arguments of `fit` that bring sample weights to the model at the end."""
    prefix, last = last_step(estimator)
    inner, arguments = wrapped(last), inspect.signature(last.fit).parameters
    if inner is not None and (isinstance(last, _FORWARDERS) or type(last).__name__.endswith("SearchCV")):
        own = ("sample_weight",) * isinstance(last, CalibratedClassifierCV)
        return tuple(prefix + key for key in dict.fromkeys([*own, *weight_keywords(inner)]))
    if isinstance(last, _COMMITTEES):
        models = [model for _, model in last.estimators if model != "drop"]
        takes = all(weight_keywords(model) == ("sample_weight",) for model in models)
    else:  # scikit-learn's other wrappers take keywords only to route them
        takes_any = any(argument.kind is argument.VAR_KEYWORD for argument in arguments.values())
        takes = "sample_weight" in arguments or (takes_any and inner is None)
    if not takes:
        raise InputTypeError(
            f"{type(last).__name__}.fit cannot take sample_weight to its end; drop the weights or this model"
        )
    return (f"{prefix}sample_weight",)


def draws_from_svm_generator(estimator: Any) -> bool | None:
    """Whether a fit draws from the one random generator of libsvm or liblinear. None if it uses neither."""
    draws = []
    for piece in pieces_of(estimator):
        given = parameters(piece)
        if isinstance(piece, svm.SVC | svm.NuSVC | svm.SVR | svm.NuSVR | svm.OneClassSVM):
            draws.append(given.get("probability") is True)
        elif isinstance(piece, svm.LinearSVC | svm.LinearSVR) or given.get("solver") == "liblinear":
            draws.append(True)
    return any(draws) if draws else None
