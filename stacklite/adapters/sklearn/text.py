"""Converters for the text vectorizers."""

from typing import Any

import numpy as np

from stacklite.adapters.flow import CannotConvert, Flow, entries, unknown_option
from stacklite.forms import Finite, Form, Link, Terms, chain
from stacklite.forms.builders import columnwise, rounded


def count_vectorizer(estimator: Any, flow: Flow) -> tuple[Form, Flow]:
    if np.dtype(estimator.dtype).name not in ("int32", "int64", "float32", "float64"):
        raise unknown_option(estimator, "dtype", estimator.dtype)
    return _counts(estimator, flow), flow.numbers(len(estimator.vocabulary_), estimator.dtype, "sparse")


def tfidf_vectorizer(estimator: Any, flow: Flow) -> tuple[Form, Flow]:
    dtype = "float32" if estimator.dtype == np.float32 else "float64"
    weights, out = _weighted(estimator, flow.numbers(len(estimator.vocabulary_), dtype))
    return chain(_counts(estimator, flow), weights), out


def tfidf_transformer(estimator: Any, flow: Flow) -> tuple[Form, Flow]:
    weights, out = _weighted(estimator, flow)
    return chain(Finite(False), weights), out


def _counts(estimator: Any, flow: Flow) -> Form:
    if len(flow) != 1 or (position := flow.columns[0].coded) is None:
        raise CannotConvert(f"its {type(estimator).__name__} does not read one text column of the table")
    if not all(isinstance(level, str) for level in flow.survey.schema.types[position].levels):
        raise CannotConvert(f"its {type(estimator).__name__} reads categories that are not text")
    if estimator.strip_accents not in (None, "ascii", "unicode"):
        raise unknown_option(estimator, "strip_accents", estimator.strip_accents)
    if estimator.analyzer not in ("word", "char"):
        raise unknown_option(estimator, "analyzer", estimator.analyzer)
    shortest, longest = map(int, estimator.ngram_range)
    terms = Terms(
        column=position,
        fill=flow.columns[0].fill,
        lowercase=bool(estimator.lowercase),
        accents=estimator.strip_accents or "keep",
        stop_words=tuple(sorted(map(str, estimator.get_stop_words() or ()))),
        shortest=shortest,
        longest=longest,
        terms=tuple(map(str, sorted(estimator.vocabulary_, key=estimator.vocabulary_.get))),
        characters=estimator.analyzer == "char",
    )
    return chain(terms, columnwise("greater", 0) if estimator.binary else chain())


def _weighted(estimator: Any, flow: Flow) -> tuple[Form, Flow]:
    dtype, steps = flow.as_floats(), list[Form]()
    if estimator.sublinear_tf:
        steps.append(Link("sublinear"))
    if estimator.use_idf:
        steps.append(columnwise("multiply", estimator.idf_))
    if estimator.norm:
        steps.append(Link(f"unit_{estimator.norm}"))
    return rounded(dtype, *steps), flow.numbers(len(flow), dtype, "sparse")


_COUNTING = (
    "analyzer binary decode_error dtype encoding lowercase max_df max_features min_df ngram_range stop_words "
    "strip_accents vocabulary "
)
_WEIGHTING = "norm smooth_idf sublinear_tf use_idf"

TRANSFORMERS = {
    **entries("sklearn", "CountVectorizer", count_vectorizer, _COUNTING),
    **entries("sklearn", "TfidfTransformer", tfidf_transformer, _WEIGHTING),
    **entries("sklearn", "TfidfVectorizer", tfidf_vectorizer, _COUNTING + _WEIGHTING),
}
