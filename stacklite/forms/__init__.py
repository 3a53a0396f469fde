"""Array forms: fitted models as plain arrays, with kernels that need numpy alone. See specs/forms.md."""

from stacklite.forms.base import Form, FormError, RejectedValue
from stacklite.forms.columns import Finite, Lookup, OneHot, Select
from stacklite.forms.compose import Chain, Concat, chain, concat
from stacklite.forms.hashed import HashLookup
from stacklite.forms.model import ArrayModel, Vocabulary
from stacklite.forms.numeric import Affine, Columnwise, Link
from stacklite.forms.trees.form import Trees, Trees32
from stacklite.forms.trees.symmetric import SymmetricTrees

# Every form, under its name in a saved file.
FORMS: dict[str, type[Form]] = {
    form.__name__: form
    for form in (
        Affine,
        Chain,
        Columnwise,
        Concat,
        Finite,
        Link,
        Lookup,
        OneHot,
        Select,
        Trees,
        Trees32,
        SymmetricTrees,
        HashLookup,
    )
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
    "HashLookup",
    "Link",
    "Lookup",
    "OneHot",
    "RejectedValue",
    "Select",
    "SymmetricTrees",
    "Trees",
    "Trees32",
    "Vocabulary",
    "chain",
    "concat",
]
