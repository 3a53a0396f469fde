"""The default final models: scikit-learn estimators that weigh a stack's members."""

from stacklite.finals.blend import NonNegativeBlend
from stacklite.finals.pool import LogPool

__all__ = ["LogPool", "NonNegativeBlend"]
