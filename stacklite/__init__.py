"""Stacked models on tables: pure functions from immutable specs to a frozen artifact."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

from stacklite.errors import (
    InputError,
    InputTypeError,
    MissingExtraError,
    ModelError,
    StackliteError,
    StackliteWarning,
)
from stacklite.serving.input_schema import input_schema
from stacklite.serving.predict import (
    decision_function,
    oof_matrix,
    predict,
    predict_proba,
    serving_summary,
    transform,
)
from stacklite.steps import (
    blend_predict,
    build_meta_matrix,
    fit_meta,
    fit_stack,
    oof_predict,
    select_features,
)
from stacklite.storage.errors import FileFormatError, PickleError, UnusableModelError
from stacklite.storage.load import load, read_manifest
from stacklite.storage.save import save
from stacklite.values.artifact import StackArtifact, assemble_stack
from stacklite.values.config import spec_from_config
from stacklite.values.fitted import Member, Meta
from stacklite.values.folds import Folds
from stacklite.values.predictions import MetaMatrix, Predictions
from stacklite.values.specs import ModelSpec, OutOfBag, Outside, StackSpec

if TYPE_CHECKING:
    from stacklite.estimators import from_sklearn
    from stacklite.export.stack import to_onnx
    from stacklite.fitting.decision_rule import DecisionRule
    from stacklite.fitting.prune import prune
    from stacklite.fitting.splits import make_folds
    from stacklite.models import Average, LogPool, NonNegativeBlend
    from stacklite.models.dates import DateNumbers
    from stacklite.models.encoders import BoundedNumbers, CommonLevels
    from stacklite.models.network import NetworkClassifier, NetworkRegressor
    from stacklite.report.calibration import calibration
    from stacklite.report.contributions import contributions, oof_stack_predict
    from stacklite.report.correlation import error_correlation
    from stacklite.report.cross_validation import cross_validate_stack
    from stacklite.report.importances import coefficients, feature_importances
    from stacklite.report.leaderboard import leaderboard
    from stacklite.report.permutation import permutation_importance
    from stacklite.report.plots import plot_calibration, plot_correlation, plot_leaderboard, plot_weights
    from stacklite.report.weights import member_weights
    from stacklite.starter import starter_spec

# These need scikit-learn, which loading and predicting must not import.
_ON_FIRST_USE = {
    "Average": "models",
    "BoundedNumbers": "models.encoders",
    "CommonLevels": "models.encoders",
    "DateNumbers": "models.dates",
    "DecisionRule": "fitting.decision_rule",
    "LogPool": "models",
    "NetworkClassifier": "models.network",
    "NetworkRegressor": "models.network",
    "NonNegativeBlend": "models",
    "calibration": "report.calibration",
    "coefficients": "report.importances",
    "contributions": "report.contributions",
    "cross_validate_stack": "report.cross_validation",
    "error_correlation": "report.correlation",
    "feature_importances": "report.importances",
    "from_sklearn": "estimators",
    "leaderboard": "report.leaderboard",
    "make_folds": "fitting.splits",
    "member_weights": "report.weights",
    "oof_stack_predict": "report.contributions",
    "permutation_importance": "report.permutation",
    "plot_calibration": "report.plots",
    "plot_correlation": "report.plots",
    "plot_leaderboard": "report.plots",
    "plot_weights": "report.plots",
    "prune": "fitting.prune",
    "starter_spec": "starter",
    "to_onnx": "export.stack",
}

__all__ = [
    "Average",
    "BoundedNumbers",
    "CommonLevels",
    "DateNumbers",
    "DecisionRule",
    "FileFormatError",
    "Folds",
    "InputError",
    "InputTypeError",
    "LogPool",
    "Member",
    "Meta",
    "MetaMatrix",
    "MissingExtraError",
    "ModelError",
    "ModelSpec",
    "NetworkClassifier",
    "NetworkRegressor",
    "NonNegativeBlend",
    "OutOfBag",
    "Outside",
    "PickleError",
    "Predictions",
    "StackArtifact",
    "StackSpec",
    "StackliteError",
    "StackliteWarning",
    "UnusableModelError",
    "assemble_stack",
    "blend_predict",
    "build_meta_matrix",
    "calibration",
    "coefficients",
    "contributions",
    "cross_validate_stack",
    "decision_function",
    "error_correlation",
    "feature_importances",
    "fit_meta",
    "fit_stack",
    "from_sklearn",
    "input_schema",
    "leaderboard",
    "load",
    "make_folds",
    "member_weights",
    "oof_matrix",
    "oof_predict",
    "oof_stack_predict",
    "permutation_importance",
    "plot_calibration",
    "plot_correlation",
    "plot_leaderboard",
    "plot_weights",
    "predict",
    "predict_proba",
    "prune",
    "read_manifest",
    "save",
    "select_features",
    "serving_summary",
    "spec_from_config",
    "starter_spec",
    "to_onnx",
    "transform",
]


if not TYPE_CHECKING:  # a type checker that saw this would accept any misspelled name

    def __getattr__(name: str) -> Any:
        if name not in _ON_FIRST_USE:
            raise AttributeError(f"module 'stacklite' has no attribute {name!r}")
        return getattr(import_module(f"stacklite.{_ON_FIRST_USE[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
