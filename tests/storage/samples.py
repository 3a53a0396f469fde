"""Small stacks, fitted on synthetic data, that between them use every part of the format."""

import warnings
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.util import find_spec

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy.sparse import csr_matrix
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import (
    AdaBoostRegressor,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    VotingClassifier,
)
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    OneHotEncoder,
    PowerTransformer,
    QuantileTransformer,
    StandardScaler,
)
from sklearn.svm import SVC, SVR
from sklearn.tree import DecisionTreeClassifier

import stacklite as sl
from stacklite import forms
from stacklite.estimators import StackEstimator, StackingRegressor
from stacklite.forms.numeric import LINKS, OPERATIONS
from stacklite.values.stored import Stored

N_ROWS, N_NEW = 60, 8
BOOSTER = {"n_estimators": 3, "num_leaves": 4, "min_child_samples": 4, "verbose": -1}
CATEGORICAL = {"min_data_per_group": 2, "cat_smooth": 1, "max_cat_to_onehot": 2}


@dataclass(frozen=True)
class Sample:
    """A stack, new rows for it, its outside members' columns on those, and how to save it."""

    stack: sl.StackArtifact
    rows: object
    outside: dict | None = None
    options: dict = field(default_factory=dict)


def numbers(width=3):
    return np.random.default_rng(width).normal(size=(N_ROWS + N_NEW, width))


def fitted(spec, X, y, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sl.StackliteWarning)  # of rare classes and rows left out, as intended
        return sl.fit_stack(spec, X[:N_ROWS], y[:N_ROWS], n_jobs=1, **options)


def mixed():
    """Every kind of column, text classes, groups and weights, a blend, a vote and a stack as a member."""
    x, random = numbers(), np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "size: cm": np.where(x[:, 2] > 1, np.nan, x[:, 0]),
            "größe": x[:, 1].astype(np.float32),
            "town": np.array(["Oslo", "Lima", "Pune", "Graz"], object)[(x[:, 0] * 2 % 4).astype(int)],
            "grade": pd.Categorical(random.choice([30, 10, 20], len(x)), [30, 10, 20], ordered=True),
            "band": pd.cut(x[:, 1], [-np.inf, -0.5, 0.5, np.inf]),
            "member": x[:, 2] > 0,
            "since": pd.date_range("2020-01-01", periods=len(x), freq="37h", tz="UTC"),
        },
        index=[f"row {n}" for n in range(len(x))],
    )
    y = np.array(["low", "<=50K", "high"])[np.digitize(x[:, 0] + x[:, 1] / 2, [-0.4, 0.4])]
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()), ["size: cm", "größe"]),
        (OneHotEncoder(handle_unknown="ignore"), ["town", "grade", "band"]),
        (make_pipeline(sl.DateNumbers(), StandardScaler()), ["since"]),
    )
    inner = sl.StackSpec([sl.ModelSpec("ridge", RidgeClassifier())], LogisticRegression(), cv=2)
    models = [
        sl.ModelSpec("linear", make_pipeline(columns, LogisticRegression()), serve="blend"),
        sl.ModelSpec("boosted", LGBMClassifier(**BOOSTER, **CATEGORICAL), [1, 2, 3, 5]),
        sl.ModelSpec("vote", DecisionTreeClassifier(max_depth=2), ["size: cm", "member"], "predict", "blend"),
        sl.ModelSpec("../inner", inner, ["member", "größe", "grade"]),
    ]
    spec = sl.StackSpec(models, passthrough=["town", "grade", "since"], cv=2)
    stack = fitted(spec, X, y, groups=np.arange(N_ROWS) % 12, sample_weight=random.uniform(1, 2, N_ROWS))
    return Sample(stack, X[N_ROWS:], options={"oof": True})


def layered():
    """Boolean classes in time order, a fold with one class, an outside member, a stack as meta model."""
    X = numbers()
    y = (X[:, 0] > 0) & (np.arange(len(X)) >= 10)
    rows, elsewhere = np.arange(N_ROWS), 1 / (1 + np.exp(-X[:, 0] - X[:, 1]))
    models = [
        sl.ModelSpec("scores", RidgeClassifier(), [2, 0], serve="blend"),
        sl.ModelSpec("forest", RandomForestClassifier(3, max_depth=3)),
        sl.ModelSpec("net", sl.Outside(elsewhere[:N_ROWS])),
    ]
    meta = sl.StackSpec([sl.ModelSpec("linear", LogisticRegression())], LogisticRegression(), cv=2)
    spec = sl.StackSpec(models, meta, [1], cv=[(rows[:10], rows[10:30]), (rows[:30], rows[30:])])
    return Sample(fitted(spec, X, y), X[N_ROWS:], {"net": elsewhere[N_ROWS:]})


def multilabel():
    X = numbers()
    y = pd.DataFrame(X[:, :2] > 0, columns=["wet", "cold"])
    spec = sl.StackSpec([sl.ModelSpec("forest", RandomForestClassifier(2, max_depth=2))], cv=2)
    return Sample(fitted(spec, X, y), X[N_ROWS:])


def multioutput():
    X = numbers()
    models = [sl.ModelSpec("ridge", Ridge()), sl.ModelSpec("trees", ExtraTreesRegressor(2, max_depth=2))]
    return Sample(fitted(sl.StackSpec(models, cv=2), X, X[:, :2] ** 2), X[N_ROWS:], options={"oof": True})


def sparse():
    X = numbers(6)
    y, X = X[:, 0] - X[:, 5], csr_matrix(np.where(X > 0, X, 0))
    models = [
        sl.ModelSpec("ridge", make_pipeline(MaxAbsScaler(), Ridge())),
        sl.ModelSpec("boosted", LGBMRegressor(**BOOSTER), [5, 0, 1]),
    ]
    stack = fitted(sl.StackSpec(models, Ridge(), slice(4, 6), cv=2), X, y)
    return Sample(stack, X[N_ROWS:], options={"oof": True})


def arithmetic():
    """A form put together by hand, so that no operation and no link is left out."""
    X = np.abs(numbers())
    stack = fitted(sl.StackSpec([sl.ModelSpec("all", Ridge())], Ridge(), cv=2), X, X[:, 0])
    steps = [forms.Columnwise(name, np.array([0.3, 0.9, 1.7])) for name in OPERATIONS]
    steps += [forms.Link(name) for name in LINKS]
    form = forms.chain(forms.Concat(tuple(steps)), forms.Columnwise("fill", np.array([-2.0])))
    width = form.outputs(3)
    form = forms.chain(form, forms.Affine(np.linspace(1, 2, width)[:, None] / width, np.ones(1)))
    stored = Stored({"class": "by hand", "parameters": {}}, {"predict": (forms.ArrayModel(form, 3),)})
    member = replace(stack.members["all"], estimators=(), stored=stored)
    return Sample(
        replace(stack, members={"all": member}), X[N_ROWS:], options={"pickles": False, "check_rows": X[:16]}
    )


def kernels():
    """Forms that hold training rows, pairwise probabilities, fitted curves, and metadata."""
    X = numbers()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # of `probability`
        normal = QuantileTransformer(n_quantiles=9, output_distribution="normal")
        vote = VotingClassifier([("a", LogisticRegression()), ("b", KNeighborsClassifier(3))], voting="soft")
        models = [
            sl.ModelSpec("svm", make_pipeline(normal, SVC(probability=True))),
            sl.ModelSpec("vote", make_pipeline(PowerTransformer(), vote)),
        ]
        stack = fitted(sl.StackSpec(models, cv=2), X, np.digitize(X[:, 0], [-0.4, 0.4]))
    options = {"allow_training_rows": True, "metadata": {"release": 3, "notes": ["größe", None]}}
    return Sample(stack, X[N_ROWS:], options=options)


def reviews():
    """Text with words that two models share, a weighted median, and a meta model for absolute error."""
    x, random = numbers(), np.random.default_rng(2)
    words = random.choice([f"wört{n}" for n in range(20)], (len(x), 4))
    X = pd.DataFrame({"stars": x[:, 0], "text": np.array(list(map(" ".join, words)), object)})
    terms = TfidfVectorizer(ngram_range=(1, 2), max_features=40)
    models = [
        sl.ModelSpec("ridge", make_pipeline(terms, Ridge()), "text"),
        sl.ModelSpec("svr", make_pipeline(terms, SVR()), "text"),
        sl.ModelSpec("median", AdaBoostRegressor(n_estimators=3), ["stars"]),
    ]
    spec = sl.StackSpec(models, cv=2, metric="neg_mean_absolute_error")
    stack = fitted(spec, X, x[:, 0] + (words == "wört1").sum(axis=1))
    return Sample(stack, X[N_ROWS:], options={"allow_training_rows": True})


def boosters():
    """XGBoost, and CatBoost with counters of a text column."""
    from catboost import CatBoostRegressor
    from xgboost import XGBRegressor

    X, value = shop()
    cat = CatBoostRegressor(iterations=6, depth=2, one_hot_max_size=0, verbose=0, allow_writing_files=False)
    models = [
        sl.ModelSpec("xgboost", XGBRegressor(n_estimators=3, max_depth=2), ["price"]),
        sl.ModelSpec("catboost", cat, ["price", "town"]),
    ]
    return Sample(fitted(sl.StackSpec(models, cv=2), X, value), X[N_ROWS:])


def neighbours():
    """Models without an array form."""
    X = numbers()
    models = [
        sl.ModelSpec("near", KNeighborsClassifier(weights="distance", metric="canberra")),
        sl.ModelSpec("kernel", make_pipeline(StandardScaler(), GaussianProcessClassifier(optimizer=None))),
        sl.ModelSpec("forest", RandomForestClassifier(3, max_depth=3)),
    ]
    return Sample(fitted(sl.StackSpec(models, cv=2), X, X[:, 0] > 0), X[N_ROWS:])


def scripted():
    """A model whose pickle holds bytecode."""
    X = numbers()
    model = make_pipeline(FunctionTransformer(lambda x: x**3), Ridge())
    return Sample(fitted(sl.StackSpec([sl.ModelSpec("cubed", model)], cv=2), X, X[:, 0]), X[N_ROWS:])


def shop():
    """A table with a nullable column, text and dates, and a value that depends on each."""
    x, random = numbers(), np.random.default_rng(1)
    X = pd.DataFrame(
        {
            "price": x[:, 0],
            "stock": pd.array(np.where(x[:, 2] > 1.2, None, (3 * x[:, 1]).round()), "Int64"),
            "town": random.choice(["Oslo", "Lima", "Pune"], len(x)).astype(object),
            "sold": pd.date_range("2020-01-01", periods=len(x), freq="31h"),
        }
    )
    return X, x[:, 0] + x[:, 1] + 4 * (X["town"] == "Oslo").to_numpy()


def shop_members(linear):
    by_dtype = make_column_transformer(
        (SimpleImputer(), make_column_selector(dtype_include="Int64")),
        (make_pipeline(sl.DateNumbers(), StandardScaler()), ["sold"]),
    )
    inner = sl.StackSpec([sl.ModelSpec("linear", linear)], cv=2)
    return [sl.ModelSpec("chosen", make_pipeline(by_dtype, linear)), sl.ModelSpec("inner", inner, ["price"])]


def parts():
    """The starter's encoders and network, counts of characters, and a decision rule around an average."""
    X, value = shop()
    encoded = make_column_transformer((sl.BoundedNumbers(), ["price"]), (sl.CommonLevels(), ["town"]))
    models = [
        sl.ModelSpec("network", make_pipeline(encoded, sl.NetworkClassifier((3,), steps=20))),
        sl.ModelSpec(
            "letters", make_pipeline(TfidfVectorizer(analyzer="char"), LogisticRegression()), "town"
        ),
    ]
    spec = sl.StackSpec(models, sl.Average(), cv=2, metric="f1")
    return Sample(fitted(spec, X, value > 2), X[N_ROWS:])


def pooled():
    """Pickles of our own classes: `LogPool` with passthrough, `DateNumbers`, a selector by dtype."""
    X, value = shop()
    spec = sl.StackSpec(shop_members(RidgeClassifier()), passthrough=["town", "sold"], cv=2)
    return Sample(fitted(spec, X, np.where(value > 2, "dear", "cheap")), X[N_ROWS:], options={"oof": True})


def blended():
    """The same for a regression, with a `NonNegativeBlend` of the user's, whose template is pickled too."""
    X, value = shop()
    spec = sl.StackSpec(shop_members(Ridge()), sl.NonNegativeBlend(penalty=2), ["town", "sold"], cv=2)
    return Sample(fitted(spec, X, value), X[N_ROWS:], options={"oof": True})


def wrapped():
    """Pickles that hold specs and whole stacks: our scikit-learn estimators as steps of members."""
    X = numbers()
    inner = sl.StackSpec([sl.ModelSpec("forest", sl.OutOfBag(RandomForestRegressor(30, max_depth=1)))], cv=2)
    estimators = [StackEstimator(inner), StackingRegressor([("ridge", Ridge())], cv=2)]
    models = [sl.ModelSpec(f"m{n}", make_pipeline(StandardScaler(), own)) for n, own in enumerate(estimators)]
    meta = StackEstimator(sl.StackSpec([sl.ModelSpec("ridge", Ridge())], cv=2))
    return Sample(
        fitted(sl.StackSpec(models, make_pipeline(StandardScaler(), meta), cv=2), X, X[:, 0]), X[N_ROWS:]
    )


WITH_OWN_PICKLES = {make.__name__: make for make in (parts, pooled, blended, wrapped)}
WITH_FORMS = {
    make.__name__: make
    for make in (mixed, layered, multilabel, multioutput, sparse, arithmetic, kernels, reviews)
} | ({"boosters": boosters} if find_spec("xgboost") and find_spec("catboost") else {})
WITHOUT_FORMS = {make.__name__: make for make in (neighbours, scripted)}


@cache
def sample(name):
    return (WITH_FORMS | WITH_OWN_PICKLES | WITHOUT_FORMS)[name]()
