"""From specs and training rows to a fitted stack.

Fitting needs scikit-learn, and the steps that only predict must work without it. So `steps.py` reaches these
modules as attributes of the package, which imports each on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["members", "meta_model", "plans", "scheduler", "splits", "task"]

if TYPE_CHECKING:
    from stacklite.fitting import members, meta_model, plans, scheduler, splits, task
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return import_module(f"{__name__}.{name}")
