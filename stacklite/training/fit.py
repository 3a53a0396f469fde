"""The five steps, composed."""

from typing import Any

from stacklite.artifact import StackArtifact, assemble_stack
from stacklite.data.columns import resolve
from stacklite.data.tables import take_columns, training_table
from stacklite.serving.matrix import build_meta_matrix
from stacklite.spec import StackSpec, checked_spec
from stacklite.training.meta import fit_meta
from stacklite.training.oof import oof_predict
from stacklite.training.rehearsal import rehearse_meta
from stacklite.training.splits import make_folds
from stacklite.training.training_set import read_training_set
from stacklite.training.traits import decide_task


def fit_stack(
    spec: StackSpec,
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    sample_weight: Any = None,
    reuse: Any = (),
    n_jobs: int | None = None,
    progress: bool = False,
) -> StackArtifact:
    """Fit a stack.

    Parameters
    ----------
    spec : StackSpec
    X : table of shape (n_rows, n_columns)
        A pandas, Polars or Arrow table, an array, a list of rows or a sparse matrix.
    y : array-like of shape (n_rows,) or (n_rows, n_outputs)
    groups : array-like of shape (n_rows,), optional
        Rows of one group never stand on both sides of a split.
    sample_weight : array-like of shape (n_rows,), optional
        Reaches every fit, the meta model's too.
    reuse : sequence of StackArtifact
        Earlier stacks. A member that would be fitted in just the same way is taken from them.
    n_jobs : int, optional
        The budget of threads. By default that of an enclosing `joblib.parallel_config`, else every core
        that this process may use.
    progress : bool
        Show a bar; needs the `progress` extra.

    Examples
    --------
    >>> import stacklite as sl
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> spec = sl.StackSpec([
    ...     sl.ModelSpec("sepals", GaussianNB(), features=[0, 1]),
    ...     sl.ModelSpec("petals", GaussianNB(), features=["petal length (cm)", "petal width (cm)"]),
    ... ])
    >>> sl.predict(sl.fit_stack(spec, X, y), X.iloc[[0, 75, 140]]).tolist()
    [0, 1, 2]
    """
    spec, X = checked_spec(spec), training_table(X)
    task = decide_task(spec.task, spec.meta, spec.models, y)
    folds = make_folds(spec.cv, X, y, groups=groups, shuffle=spec.shuffle, seed=spec.seed, task=task)
    passthrough = resolve(spec.passthrough, X, "passthrough")
    raw = take_columns(X, passthrough) if passthrough else None
    rehearse_meta(spec, read_training_set(take_columns(X, passthrough), y, task, sample_weight, folds), folds)

    shared: dict[str, Any] = {
        "task": task,
        "sample_weight": sample_weight,
        "seed": spec.seed,
        "n_jobs": n_jobs,
    }
    members = oof_predict(spec.models, X, y, folds, reuse=reuse, progress=progress, **shared)
    meta = fit_meta(spec.meta, build_meta_matrix(members, raw), y, **shared)
    return assemble_stack(members, meta, passthrough=passthrough, spec=spec)
