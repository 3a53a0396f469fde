"""The default meta models: scikit-learn estimators that weigh a stack's members."""

from stacklite.models.blend import NonNegativeBlend
from stacklite.models.pool import LogPool

__all__ = ["LogPool", "NonNegativeBlend"]
