"""Which model is served how, and why."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from stacklite.serving.predict import checked_stack
from stacklite.serving.probing import array_forms, served_methods
from stacklite.serving.servers import row_limits
from stacklite.values.artifact import StackArtifact
from stacklite.values.stored import NoForm


def serving_summary(stack: StackArtifact) -> pd.DataFrame:
    """How each model of a stack predicts: from array forms, or through its estimator, and then why.

    This builds every form that is not built yet, so it also takes that cost off the first prediction.

    Returns
    -------
    DataFrame
        One row for each model and method, indexed by the model's name. The meta model is "meta", and the
        models of a nested stack are "outer/inner". `served_by` is "arrays", "estimator", "mixed" (fold
        models that differ) or "outside"; `reason` is empty where arrays serve every batch.

    Examples
    --------
    >>> import stacklite as sl
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn.neighbors import KNeighborsRegressor
    >>> spec = sl.StackSpec([sl.ModelSpec("ridge", Ridge()), sl.ModelSpec("near", KNeighborsRegressor())])
    >>> summary = sl.serving_summary(sl.fit_stack(spec, *load_diabetes(return_X_y=True)))
    >>> summary["served_by"].to_dict()
    {'ridge': 'arrays', 'near': 'estimator', 'meta': 'arrays'}
    >>> summary.loc["near", "reason"]
    'there is no converter for KNeighborsRegressor'
    """
    found: dict[tuple[str, str], list[tuple[str, str]]] = {}
    for name, method, way, reason in _ways(checked_stack(stack), ""):
        found.setdefault((name, method), []).append((way, reason))
    rows = []
    for (name, method), pairs in found.items():
        ways, reasons = (list(dict.fromkeys(filter(None, values))) for values in zip(*pairs))
        rows.append((name, method, ways[0] if len(ways) == 1 else "mixed", "; ".join(reasons)))
    return pd.DataFrame(rows, columns=["model", "method", "served_by", "reason"]).set_index("model")


def _ways(stack: StackArtifact, prefix: str) -> Iterator[tuple[str, str, str, str]]:
    for name, model in [*stack.members.items(), ("meta", stack.meta)]:
        if not served_methods(model):
            yield prefix + name, stack.members[name].method, "outside", "its predictions are passed in"
        for method in served_methods(model):
            estimators = model.estimators or (None,) * len(model.class_order)
            for estimator, form, limit in zip(
                estimators, array_forms(model, method), row_limits(model, method)
            ):
                if isinstance(estimator, StackArtifact):
                    yield from _ways(estimator, f"{prefix}{name}/")
                elif isinstance(form, NoForm):
                    yield prefix + name, method, "estimator", form.reason
                else:
                    note = f"beyond {limit} rows its estimator is faster, and serves" * bool(limit < np.inf)
                    yield prefix + name, method, "arrays", note
