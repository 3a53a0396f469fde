"""The estimators that we supply: meta models that weigh a stack's members, and a transformer for dates."""

from stacklite.models.average import Average
from stacklite.models.blend import NonNegativeBlend
from stacklite.models.pool import LogPool

__all__ = ["Average", "LogPool", "NonNegativeBlend"]
