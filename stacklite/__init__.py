"""Stacked models on tables: pure functions from immutable specs to a frozen artifact."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

from stacklite.artifact import Member, Meta, StackArtifact, assemble_stack
from stacklite.config import spec_from_config
from stacklite.data.columns import select_features
from stacklite.errors import StackliteError, StackliteWarning
from stacklite.folds import Folds
from stacklite.predictions import MetaMatrix, Predictions
from stacklite.serving.matrix import build_meta_matrix
from stacklite.serving.predict import (
    blend_predict,
    decision_function,
    oof_matrix,
    predict,
    predict_proba,
    transform,
)
from stacklite.serving.summary import serving_summary
from stacklite.spec import ModelSpec, OutOfBag, Outside, StackSpec
from stacklite.storage.load import load, read_manifest
from stacklite.storage.save import save

if TYPE_CHECKING:
    from stacklite.dates import DateNumbers
    from stacklite.estimators import from_sklearn
    from stacklite.finals import LogPool, NonNegativeBlend
    from stacklite.report.calibration import calibration
    from stacklite.report.contributions import contributions
    from stacklite.report.correlation import error_correlation
    from stacklite.report.cross_validation import cross_validate_stack
    from stacklite.report.importances import coefficients, feature_importances
    from stacklite.report.leaderboard import leaderboard
    from stacklite.report.permutation import permutation_importance
    from stacklite.report.plots import plot_calibration, plot_correlation, plot_leaderboard, plot_weights
    from stacklite.report.weights import member_weights
    from stacklite.starter import starter_spec
    from stacklite.training.fit import fit_stack
    from stacklite.training.meta import fit_meta
    from stacklite.training.oof import oof_predict
    from stacklite.training.prune import prune
    from stacklite.training.splits import make_folds

# These need scikit-learn, which loading and predicting must not import.
_ON_FIRST_USE = {
    "DateNumbers": "dates",
    "LogPool": "finals",
    "NonNegativeBlend": "finals",
    "calibration": "report.calibration",
    "coefficients": "report.importances",
    "contributions": "report.contributions",
    "cross_validate_stack": "report.cross_validation",
    "error_correlation": "report.correlation",
    "feature_importances": "report.importances",
    "fit_meta": "training.meta",
    "fit_stack": "training.fit",
    "from_sklearn": "estimators",
    "leaderboard": "report.leaderboard",
    "make_folds": "training.splits",
    "member_weights": "report.weights",
    "oof_predict": "training.oof",
    "permutation_importance": "report.permutation",
    "plot_calibration": "report.plots",
    "plot_correlation": "report.plots",
    "plot_leaderboard": "report.plots",
    "plot_weights": "report.plots",
    "prune": "training.prune",
    "starter_spec": "starter",
}

__all__ = [
    "DateNumbers",
    "Folds",
    "LogPool",
    "Member",
    "Meta",
    "MetaMatrix",
    "ModelSpec",
    "NonNegativeBlend",
    "OutOfBag",
    "Outside",
    "Predictions",
    "StackArtifact",
    "StackSpec",
    "StackliteError",
    "StackliteWarning",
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
    "leaderboard",
    "load",
    "make_folds",
    "member_weights",
    "oof_matrix",
    "oof_predict",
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
    "transform",
]


def __getattr__(name: str) -> Any:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module 'stacklite' has no attribute {name!r}")
    return getattr(import_module(f"stacklite.{_ON_FIRST_USE[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
