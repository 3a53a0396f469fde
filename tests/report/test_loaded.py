"""Stacks that came from a file, with and without their estimators and out-of-fold results."""

import io
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import stacklite as sl
from tests.report.stacks import fitted, models, table


def reloaded(stack, oof, allow_pickle):
    file = io.BytesIO()
    sl.save(stack, file, oof=oof)
    return sl.load(file, allow_pickle=allow_pickle)


@pytest.mark.parametrize("task", ["multiclass", "multi-output"])
def test_out_of_fold_results_need_no_pickles(task):
    (X, y), groups = table(task), np.arange(150) // 5
    spec = sl.StackSpec(models(task, "blend"), passthrough=["b"], cv=3)
    stack = sl.fit_stack(spec, X, y, groups=groups, sample_weight=1 + groups % 3)
    loaded = reloaded(stack, oof=True, allow_pickle=False)
    for read in (sl.leaderboard, sl.contributions, sl.error_correlation, sl.calibration):
        pd.testing.assert_frame_equal(read(loaded), read(stack))
    for read in (sl.coefficients, sl.feature_importances):
        with pytest.raises(sl.StackliteError, match="allow_pickle=True"):
            read(loaded)
        pd.testing.assert_frame_equal(read(reloaded(stack, oof=False, allow_pickle=True)), read(stack))


def test_a_serving_file_is_read_on_held_out_rows():
    stack, (X, y) = fitted("binary"), table("binary", seed=1)
    loaded = reloaded(stack, oof=False, allow_pickle=False)
    for read in (sl.error_correlation, sl.calibration, sl.permutation_importance):
        pd.testing.assert_frame_equal(read(loaded, X, y), read(stack, X, y))
    ours, theirs = (sl.leaderboard(one, X, y).drop(columns=["score", "std"]) for one in (loaded, stack))
    pd.testing.assert_frame_equal(ours, theirs, check_like=True)
    pd.testing.assert_series_equal(sl.member_weights(loaded), sl.member_weights(stack))
    with pytest.raises(sl.StackliteError, match="oof=True"):
        sl.contributions(loaded)


def test_a_final_model_of_the_users_is_refitted_only_from_its_pickle():
    stack = sl.fit_stack(
        sl.StackSpec(models("binary"), LogisticRegression(fit_intercept=False), cv=3), *table("binary")
    )
    expected, loaded = sl.leaderboard(stack), reloaded(stack, oof=True, allow_pickle=False)
    with pytest.warns(sl.StackliteWarning, match="allow_pickle=True"):
        board = sl.leaderboard(loaded)
    assert np.isnan(board.loc["stack", "score"])
    pd.testing.assert_frame_equal(board.drop("stack"), expected.drop("stack"))
    with pytest.raises(sl.StackliteError, match="allow_pickle=True"):
        sl.contributions(loaded)
    pd.testing.assert_frame_equal(sl.leaderboard(reloaded(stack, oof=True, allow_pickle=True)), expected)


def test_the_html_of_a_loaded_stack_imports_no_model_library(tmp_path):
    sl.save(fitted("binary"), tmp_path / "one.stack")
    script = (
        "import sys, stacklite as sl; html = sl.load(sys.argv[1])._repr_html_();"
        "print('DecisionTree' in html, 'weight' in html, {'sklearn', 'matplotlib'} & {*sys.modules})"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "one.stack"], capture_output=True, text=True
    )
    assert done.stdout.strip() == "True True set()", done.stderr


def test_the_starter_example(data_folder, tmp_path, monkeypatch):
    pytest.importorskip("matplotlib")
    lines = (data_folder / "adult.csv").read_text().splitlines()
    (tmp_path / "adult.csv").write_text("\n".join(lines[:1200]))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["adult_starter.py", "adult.csv"])
    made = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "adult_starter.py"))
    assert made["board"].loc["stack", "test_score"] < 0.45  # the class rates alone give 0.55
    assert Path("adult.png").read_bytes().startswith(b"\x89PNG")
    served, kept = (sl.predict_proba(one, made["X_test"]) for one in (sl.load("adult.stack"), made["stack"]))
    np.testing.assert_allclose(served, kept, atol=1e-6)


def test_a_loaded_final_stack_is_refitted_from_the_spec():
    final = sl.StackSpec([sl.ModelSpec("top", LogisticRegression())], cv=2)
    stack = sl.fit_stack(sl.StackSpec(models("binary"), final, cv=3), *table("binary"))
    with pytest.raises(sl.StackliteError, match="it is a stack.*allow_pickle=True"):
        sl.contributions(reloaded(stack, oof=True, allow_pickle=False))
    again = sl.contributions(reloaded(stack, oof=True, allow_pickle=True))
    pd.testing.assert_frame_equal(again, sl.contributions(stack))


def test_a_loaded_final_pipeline_selects_by_the_dtypes_that_it_was_given():
    X, y = table("binary")
    X = X.assign(hint=pd.array(np.unique(y, return_inverse=True)[1], "Int64"))
    chosen = make_column_transformer(("passthrough", make_column_selector(dtype_include="Int64")))
    spec = sl.StackSpec(models("binary")[:1], make_pipeline(chosen, LogisticRegression()), ["hint"], cv=3)
    loaded = reloaded(sl.fit_stack(spec, X, y), oof=True, allow_pickle=True)
    assert sl.leaderboard(loaded, metric="accuracy").loc["stack", "score"] == 1
    for pipeline in (loaded.meta.estimator, loaded.meta.spec.estimator):
        assert type(pipeline[0].transformers[0][2]) is make_column_selector


def test_what_needs_nothing_more_works_with_numpy_and_pandas_alone(tmp_path):
    for task in ("binary", "multiclass", "regression"):
        X, y = table(task, seed=1)
        sl.save(fitted(task), tmp_path / f"{task}.stack")
        pd.to_pickle((X, y), tmp_path / f"{task}.rows")
    script = """if True:
        import pathlib, sys
        sys.modules.update(dict.fromkeys("sklearn scipy joblib lightgbm threadpoolctl cloudpickle".split()))
        import pandas as pd, stacklite as sl
        for path in pathlib.Path(sys.argv[1]).glob("*.stack"):
            stack, (X, y) = sl.load(path), pd.read_pickle(path.with_suffix(".rows"))
            reports = sl.leaderboard, sl.error_correlation, sl.calibration, sl.permutation_importance
            results = [sl.member_weights(stack), sl.serving_summary(stack), sl.input_schema(stack)]
            print(all(map(len, results + [report(stack, X, y) for report in reports])))
            loss = "mean_absolute_error" if stack.classes is None else "log_loss"
            plain, negated = (sl.leaderboard(stack, X, y, metric=sign + loss) for sign in ("", "neg_"))
            assert plain["test_score"].equals(-negated["test_score"])
            sl.save(stack, path)
    """
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert done.stdout.split() == ["True"] * 3, done.stderr
