"""Loaded stacks on text, on many levels and on sparse matrices, beside the one estimator that each holds.

Run `python -m benchmarks.sparse [CASE ...]`. The stack comes from a file without pickles, and its time
includes its meta model. Both have one thread.
"""

import io
import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.decomposition import TruncatedSVD
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from threadpoolctl import threadpool_limits

import stacklite as sl
from benchmarks.harness import duration, print_header, print_row, side_by_side

SIZES, TRAINING_ROWS = (1, 100, 10_000), 3000


def texts(classes=2):
    """Texts of 60 words each, drawn from 20,000 by Zipf's law, and a target that sums over the words."""
    random, shares = np.random.default_rng(0), 1 / np.arange(10, 20_010)
    words = random.choice(len(shares), (TRAINING_ROWS + max(SIZES), 60), p=shares / shares.sum())
    score = random.standard_normal(len(shares))[words].sum(axis=1)
    notes = [" ".join(f"w{word}" for word in row) for row in words.tolist()]
    return pd.DataFrame({"note": notes}), score.argsort().argsort() * classes // len(score), TRAINING_ROWS


def matrix(classes=2):
    X, y, n_train = texts(classes)
    return TfidfVectorizer().fit_transform(X["note"]), y, n_train


def levels():
    random, n_train = np.random.default_rng(0), 100_000
    codes = np.append(random.permutation(n_train), random.integers(n_train, size=max(SIZES)))
    X = pd.DataFrame({"code": [f"u{code}" for code in codes], "size": random.standard_normal(len(codes))})
    return X, (X["size"] + codes % 2 > 0.5).to_numpy(), n_train


def one_hot(model):
    encoder = OneHotEncoder(handle_unknown="ignore")
    return make_pipeline(make_column_transformer((encoder, ["code"]), remainder="passthrough"), model)


def xgboost():
    from xgboost import XGBClassifier

    return XGBClassifier(n_jobs=1, max_bin=32)


LINEAR, BOOSTED = partial(LogisticRegression, max_iter=10), partial(LGBMClassifier, verbose=-1, n_jobs=1)
CASES = {
    "levels": ("100,000 one-hot levels, logistic", levels, lambda: one_hot(LINEAR())),
    "words": ("text: counts, naive Bayes", texts, lambda: make_pipeline(CountVectorizer(), MultinomialNB())),
    "phrases": (
        "text: TF-IDF of words and pairs, logistic",
        texts,
        lambda: make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), LINEAR()),
    ),
    "topics": (
        "text: TF-IDF, SVD to 50, LightGBM",
        texts,
        lambda: make_pipeline(TfidfVectorizer(), TruncatedSVD(50, n_iter=1, random_state=0), BOOSTED()),
    ),
    "linear": ("sparse matrix: logistic", matrix, LINEAR),
    "classes": ("sparse matrix: logistic, 20 classes", partial(matrix, 20), LINEAR),
    "lightgbm": ("sparse matrix: LightGBM", matrix, BOOSTED),
    "xgboost": ("sparse matrix: XGBoost", matrix, xgboost),
    "forest": ("sparse matrix: a forest of 50", matrix, partial(RandomForestClassifier, 50, random_state=0)),
}


def compare(title, make_data, make_estimator):
    X, y, n_train = make_data()
    column, rows = "note" if title.startswith("text") else None, np.arange(600)
    spec = sl.StackSpec(
        [sl.ModelSpec("it", make_estimator(), column)], LINEAR(), cv=[(rows[:300], rows[300:])]
    )
    stack = sl.fit_stack(spec, X[:n_train], y[:n_train])
    sl.save(stack, file := io.BytesIO(), pickles=False)
    loaded, estimator, cells = sl.load(file), stack.members["it"].estimators[0], []
    for n in SIZES:
        new = X[n_train : n_train + n]
        runs = {
            "ours": partial(sl.predict_proba, loaded, new),
            "theirs": partial(estimator.predict_proba, new[column] if column else new),
        }
        t = side_by_side(runs, repeats=3, calls=5 if n < 1000 else 1)
        cells.append(f"{duration(t['ours'])} ({t['theirs'] / t['ours']:.3g}x)")
    print_row(title, *cells)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print_header("model", *(f"{n:,} row{'s' * (n > 1)}" for n in SIZES))
    with threadpool_limits(1):
        for name in sys.argv[1:] or CASES:
            compare(*CASES[name])
