"""How imbalanced-learn's estimators are fitted."""

from collections.abc import Callable, Mapping
from typing import Any

from imblearn import FunctionSampler
from sklearn.ensemble import BaggingClassifier

from stacklite.adapters.contract import Adapter, LabelParameters
from stacklite.adapters.walk import parameters


class ImbalancedLearn(Adapter):
    library = "imblearn"

    def runs_user_code(self, estimator: Any) -> bool:
        return isinstance(estimator, FunctionSampler) or super().runs_user_code(estimator)

    def label_parameters(self, estimator: Any) -> LabelParameters:
        own: LabelParameters = {"sampling_strategy": (Mapping, list, Callable), "shrinkage": Mapping}
        sampler = {"func": Callable} if isinstance(estimator, FunctionSampler) else {}
        return super().label_parameters(estimator) | own | sampler

    def encodes_labels(self, estimator: Any) -> bool:
        return isinstance(estimator, BaggingClassifier)

    def reads_dtypes(self, estimator: Any) -> bool:
        return self.runs_user_code(estimator) or "categorical_features" in parameters(estimator)
