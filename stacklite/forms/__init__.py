"""Array forms: fitted models as plain arrays, with kernels that need numpy alone. See specs/forms.md."""

from stacklite.forms.base import Form, FormError, RejectedValue
from stacklite.forms.columns import Finite, Lookup, OneHot, Select
from stacklite.forms.compose import Chain, Concat, chain, concat
from stacklite.forms.model import ArrayModel, Vocabulary
from stacklite.forms.numeric import Affine, Columnwise, Link
from stacklite.forms.trees.form import Trees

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
    "RejectedValue",
    "Select",
    "Trees",
    "Vocabulary",
    "chain",
    "concat",
]
