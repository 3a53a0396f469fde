"""How scikit-learn's estimators are fitted."""

import copy
import inspect
from collections.abc import Callable, Iterable, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn import ensemble, multiclass, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.dummy import DummyClassifier
from sklearn.feature_selection import RFE
from sklearn.impute import SimpleImputer
from sklearn.linear_model import (
    GammaRegressor,
    PoissonRegressor,
    QuantileRegressor,
    RidgeClassifierCV,
    RidgeCV,
    TweedieRegressor,
)
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.multioutput import ClassifierChain, MultiOutputClassifier, MultiOutputRegressor, RegressorChain
from sklearn.neighbors import BallTree, KDTree
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import FunctionTransformer, TargetEncoder

from stacklite.adapters.contract import (
    NUMBER,
    TEXT,
    Adapter,
    LabelParameters,
    OwnFolds,
    Refused,
    Settings,
    Values,
    spell_numbers,
    text_as_categories,
)
from stacklite.adapters.traits import tags
from stacklite.adapters.walk import is_frozen, is_pipeline, last_step, parameters, pieces_of, wrapped
from stacklite.data.casting import describe
from stacklite.data.schema import ColumnType, Schema
from stacklite.data.tables import library_of
from stacklite.errors import InputTypeError
from stacklite.metrics.objectives import ABSOLUTE, GAMMA, POISSON, Objective, convex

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
_ENCODERS = (
    *(ensemble.BaggingClassifier, ensemble.StackingClassifier, ensemble.VotingClassifier),
    *(multiclass.OneVsOneClassifier, multiclass.OneVsRestClassifier, multiclass.OutputCodeClassifier),
)
# With `cv=None` these make no folds: the ridges leave one row out in closed form.
_FOLDS_ARE_OPTIONAL = (RidgeCV, RidgeClassifierCV, ClassifierChain, RegressorChain)
_NEED_A_PARTITION = (*_COMMITTEES, CalibratedClassifierCV, TargetEncoder, ClassifierChain, RegressorChain)
_FORGETFUL = ("compose", "ensemble", "linear_model", "naive_bayes", "pipeline", "preprocessing", "tree")


class ScikitLearn(Adapter):
    library = "sklearn"

    def runs_user_code(self, estimator: Any) -> bool:
        return isinstance(estimator, FunctionTransformer) or super().runs_user_code(estimator)

    def forgets_rows(self, estimator: Any) -> bool:
        return package_of(estimator) in _FORGETFUL

    def for_saving(self, part: Any) -> Any:
        if isinstance(part, KDTree | BallTree):
            # It counts the work of its queries, so without a known last one each of its pickles would differ.
            part.query(np.asarray(part.data)[:1])
            part.reset_n_calls()
        elif type(part) in (MLPClassifier, MLPRegressor):
            # The optimizer's moments and a spare copy of the weights make up three quarters of its size.
            part = copy.copy(part)
            for name in ("_optimizer", *("_best_coefs", "_best_intercepts") * (not part.early_stopping)):
                vars(part).pop(name, None)
        return part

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

    def own_folds(self, estimator: Any) -> OwnFolds | None:
        cv = parameters(estimator).get("cv", "")
        if not (isinstance(cv, Integral) or (cv is None and not isinstance(estimator, _FOLDS_ARE_OPTIONAL))):
            return None
        base = next(kind for kind in type(estimator).__mro__ if kind.__module__.startswith("sklearn."))
        declared = inspect.signature(base).parameters
        # Before scikit-learn 1.9, a target encoder shuffles by itself and takes no splitter.
        if "cv" not in declared or ("shuffle" in declared and declared["shuffle"].default is True):
            return None
        return OwnFolds(int(cv or 5), isinstance(estimator, _NEED_A_PARTITION))

    def label_parameters(self, estimator: Any) -> LabelParameters:
        own: LabelParameters = {"outlier_label": object, "score_func": Callable}
        if isinstance(estimator, DummyClassifier) and estimator.strategy == "constant":
            own["constant"] = object
        return super().label_parameters(estimator) | own

    def encodes_labels(self, estimator: Any) -> bool:
        return isinstance(estimator, _ENCODERS) and library_of(estimator) != "stacklite"

    def reads_dtypes(self, estimator: Any) -> bool:
        if isinstance(estimator, ColumnTransformer):
            return any(callable(entry[-1]) for entry in estimator.transformers)
        if isinstance(estimator, FunctionTransformer):
            return getattr(estimator.func, "__module__", "numpy") != "numpy"
        return library_of(estimator) not in (self.library, "stacklite")

    def objective(self, estimator: Any) -> Objective | None:
        given = parameters(estimator)
        name = given.get("loss") or given.get("criterion") or given.get("strategy")
        if isinstance(estimator, QuantileRegressor) or name == "quantile":
            return convex("quantile", given["quantile" if "quantile" in given else "alpha"])
        if isinstance(estimator, PoissonRegressor | GammaRegressor | TweedieRegressor):
            return convex("tweedie", given.get("power", 1 if isinstance(estimator, PoissonRegressor) else 2))
        if name == "epsilon_insensitive" and given.get("epsilon") == 0:
            return ABSOLUTE
        return {"absolute_error": ABSOLUTE, "median": ABSOLUTE, "poisson": POISSON, "gamma": GAMMA}.get(
            str(name)
        )

    def refuses(self, estimator: Any) -> set[Refused]:
        if (known := tags(estimator)) is None or known.no_validation:
            return set()
        takes: dict[Refused, bool] = {
            "dates": False,
            "text": parameters(estimator).get("categorical_features") is not None,
            "NaN": known.input_tags.allow_nan,
        }
        return {what for what, taken in takes.items() if not taken}

    def wanted_types(
        self, estimator: Any, schema: Schema, values: Values, arguments: Settings
    ) -> tuple[ColumnType, ...]:
        if not isinstance(parameters(estimator).get("categorical_features"), str):
            return schema.types
        pairs = zip(schema.types, text_as_categories(schema, values))
        return tuple(own if own == new or spell_numbers(new.levels) else new for own, new in pairs)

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
    """Return the public subpackage of scikit-learn that defines the estimator's class, such as "tree"."""
    return type(estimator).__module__.split(".")[1] if library_of(estimator) == "sklearn" else None


def weight_keywords(estimator: Any) -> tuple[str, ...]:
    """Return the arguments of `fit` that bring sample weights to the model at the end."""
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


def ignores_column_names(estimator: Any) -> bool:
    """Tell whether it is known to treat a frame of numbers just as it treats that frame's array.

    Its parameters must be so plain that none can pick a column. An encoder reads each column by its dtype.
    """

    def is_plain(value: Any) -> bool:
        if isinstance(value, tuple):
            return all(isinstance(item, Real) for item in value)
        return isinstance(value, str | Real | None) or hasattr(value, "fit")

    return all(
        library_of(piece) == "sklearn"
        and not (isinstance(piece, FunctionTransformer) or is_frozen(piece) or hasattr(piece, "categories"))
        and (is_pipeline(piece) or all(map(is_plain, parameters(piece).values())))
        for piece in pieces_of(estimator)
    )


def draws_from_svm_generator(estimator: Any) -> bool | None:
    """Tell whether a fit draws from libsvm's or liblinear's generator. None means that it uses neither."""
    pieces = pieces_of(estimator)
    for piece in pieces:
        by_default = isinstance(piece, CalibratedClassifierCV) and piece.estimator is None  # a LinearSVC
        if by_default or isinstance(piece, svm.LinearSVC | svm.LinearSVR):
            return True
        if "liblinear" in _choices(piece, "solver") or True in _choices(piece, "probability"):
            return True
    libsvm = (svm.SVC, svm.NuSVC, svm.SVR, svm.NuSVR, svm.OneClassSVM)
    return False if any(isinstance(piece, libsvm) for piece in pieces) else None


def _choices(estimator: Any, name: str) -> list[Any]:
    """Return its value for a parameter, and those that its grid lists under that name for any estimator."""
    given = parameters(estimator)
    grids = given.get("param_grid", given.get("param_distributions")) or []
    found = [given.get(name)]
    for grid in [grids] if isinstance(grids, dict) else grids:
        for key, choices in grid.items():
            if key.rpartition("__")[2] == name and isinstance(choices, Iterable):
                found += list(choices)
    return [value for value in found if np.isscalar(value)]
