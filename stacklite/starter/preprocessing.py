"""The steps that stand before a model, so that it can read a raw table."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, TargetEncoder

from stacklite.data.labels import Target
from stacklite.data.levels import FEWEST_ROWS
from stacklite.models.dates import DateNumbers
from stacklite.models.encoders import BoundedNumbers, CommonLevels
from stacklite.starter.roles import FEW_LEVELS, Roles

_MOST_VALUES = 30_000_000  # in the columns for words, and again in those for pieces


@dataclass(frozen=True)
class Steps:
    """Makes each kind of member's first steps. `means` says whether a code can stand for its mean target."""

    columns: Roles
    target: Target
    rows: int
    means: bool

    def pieces(self, wanted: int) -> int:
        """Return into how many pieces each number can be cut without making the table too wide."""
        pieces = min(wanted, min(300, _MOST_VALUES // self.rows) // max(1, self.columns.continuous))
        return pieces if pieces >= 3 and self.columns.continuous else 1

    def words(self, wanted: int) -> int:
        """Return how many words of each text a dense table has room for."""
        return max(20, min(wanted, _MOST_VALUES // self.rows) // max(1, len(self.columns.texts)))

    def for_linear(self) -> list[Any]:
        """Give a linear model every common level, word and pair of words, in a sparse matrix."""
        columns = self.columns
        sparse = bool(columns.codes or columns.texts)
        levels = [*columns.categories, *(code for code in columns.codes if code in columns.numbers)]
        parts = [("categories", CommonLevels(output="sparse" if sparse else "dense"), levels)]
        parts += self._texts(max_features=20_000, ngram_range=(1, 2))
        # A text's many small values need a weaker penalty than the other columns.
        weights = {name: 1.5 if self.target.task == "regression" else 3.0 for name, _, _ in parts[1:]}
        options = {"sparse_threshold": float(sparse), "transformer_weights": weights or None}
        return self._joined(parts, [BoundedNumbers(self.pieces(4))], **options)

    def for_forest(self, out_of_bag: bool) -> list[Any]:
        """Out-of-bag predictions need steps that never see y, since those are fitted on all rows."""
        means = [] if out_of_bag else self._means()
        # Random splits find little among words, so they get some only if there is nothing else.
        only_texts = len(self.columns.texts) == len(self.columns.used)
        parts = [self._one_hot(), *means, *self._texts(max_features=self.words(100)) * only_texts]
        return self._joined(parts, [BoundedNumbers()])

    def for_network(self, pieces: int) -> list[Any]:
        parts = [self._one_hot(), *self._means(BoundedNumbers()), *self._texts(max_features=self.words(300))]
        pull_in_tails = FunctionTransformer(np.arcsinh, accept_sparse=True, feature_names_out="one-to-one")
        return self._joined(parts, [BoundedNumbers(pieces), pull_in_tails])

    def for_booster(self) -> list[Any]:
        """A booster takes numbers as they are. The categories come first, as codes."""
        codes = ("categories", CommonLevels(62 if self.means else 1000), self.columns.categories)
        words = self.words(min(500, 1500 // max(1, self.target.n_classes)))  # each class has its own trees
        return self._joined([codes, *self._means(), *self._texts(max_features=words)], [])

    def _one_hot(self) -> tuple[str, Any, list[Any]]:
        return "categories", CommonLevels(FEW_LEVELS, "dense"), self.columns.categories

    def _means(self, *after: Any) -> list[tuple[str, Any, list[Any]]]:
        encoder = TargetEncoder(target_type="auto" if self.target.n_classes > 2 else "continuous")
        return [("codes", make_pipeline(CommonLevels(), encoder, *after), self.columns.codes)] * self.means

    def _texts(self, **options: Any) -> list[tuple[str, Any, list[Any]]]:
        def steps(text: Any) -> Any:
            unit = {"analyzer": "char", "ngram_range": (1, 3)} if text in self.columns.by_character else {}
            return make_pipeline(
                SimpleImputer(strategy="constant", fill_value="", keep_empty_features=True),
                FunctionTransformer(np.ravel, feature_names_out="one-to-one"),
                TfidfVectorizer(min_df=FEWEST_ROWS, sublinear_tf=True, **options | unit),
            )

        return [(f"text{number}", steps(text), [text]) for number, text in enumerate(self.columns.texts)]

    def _joined(self, parts: list[Any], for_numbers: list[Any], **options: Any) -> list[Any]:
        dates = ("dates", make_pipeline(DateNumbers(), *for_numbers), self.columns.dates)
        parts = [part for part in (*parts, dates) if part[2]]
        if not parts and len(self.columns.numbers) == len(self.columns.used):
            return for_numbers
        if numbers := self.columns.numbers:
            parts.append(("numbers", make_pipeline(*for_numbers) if for_numbers else "passthrough", numbers))
        return [ColumnTransformer(parts, **{"sparse_threshold": 0.0} | options)]
