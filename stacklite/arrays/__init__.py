"""Array forms: fitted models as plain arrays, with kernels that need numpy alone. See specs/forms.md."""

from stacklite.arrays.base import Form, FormError, Refusal
from stacklite.arrays.columns import Finite, Lookup, OneHot, Select
from stacklite.arrays.compose import Chain, Concat, chain, concat
from stacklite.arrays.model import ArrayModel, Vocabulary
from stacklite.arrays.numeric import Affine, Columnwise, Link
from stacklite.arrays.trees import Trees

# Every form, under its name in a saved file.
FORMS: dict[str, type[Form]] = {
    form.__name__: form
    for form in (Affine, Chain, Columnwise, Concat, Finite, Link, Lookup, OneHot, Select, Trees)
}

__all__ = [
    "FORMS",
    "Affine",
    "ArrayModel",
    "Chain",
    "Columnwise",
    "Concat",
    "Finite",
    "Form",
    "FormError",
    "Link",
    "Lookup",
    "OneHot",
    "Refusal",
    "Select",
    "Trees",
    "Vocabulary",
    "chain",
    "concat",
]
