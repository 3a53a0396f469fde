"""How imbalanced-learn's estimators are fitted."""

from typing import Any

from stacklite.adapters.contract import Adapter


class ImbalancedLearn(Adapter):
    library = "imblearn"

    def runs_user_code(self, estimator: Any) -> bool:
        from imblearn import FunctionSampler

        return isinstance(estimator, FunctionSampler) or super().runs_user_code(estimator)
