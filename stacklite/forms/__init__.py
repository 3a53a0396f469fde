"""Array forms: fitted models as plain arrays, with kernels that need numpy alone. See specs/forms.md."""

from stacklite.forms.base import Form, FormError, RejectedValue
from stacklite.forms.builders import (
    FormInputs,
    affine,
    columnwise,
    combined,
    constant,
    interpolate,
    lookup,
    select,
)
from stacklite.forms.columns import Finite, Lookup, OneHot, Select
from stacklite.forms.combining import Combine, Coupling, Median
from stacklite.forms.compose import Chain, Concat, chain, concat
from stacklite.forms.curves import Chebyshev, Interpolate
from stacklite.forms.distances import stored_rows
from stacklite.forms.hashed import HashLookup
from stacklite.forms.kernel import Kernel
from stacklite.forms.model import ArrayModel, Vocabulary
from stacklite.forms.neighbors import Neighbors
from stacklite.forms.numeric import Affine, Columnwise, Link
from stacklite.forms.text import Terms
from stacklite.forms.trees.form import Trees, Trees32
from stacklite.forms.trees.symmetric import SymmetricTrees

__all__ = [
    "FORMS",
    "Affine",
    "ArrayModel",
    "Chain",
    "Chebyshev",
    "Columnwise",
    "Combine",
    "Concat",
    "Coupling",
    "Finite",
    "Form",
    "FormError",
    "FormInputs",
    "HashLookup",
    "Interpolate",
    "Kernel",
    "Link",
    "Lookup",
    "Median",
    "Neighbors",
    "OneHot",
    "RejectedValue",
    "Select",
    "SymmetricTrees",
    "Terms",
    "Trees",
    "Trees32",
    "Vocabulary",
    "affine",
    "chain",
    "columnwise",
    "combined",
    "concat",
    "constant",
    "interpolate",
    "lookup",
    "select",
    "stored_rows",
]

#: Every form that a file can hold, under its name there.
FORMS: dict[str, type[Form]] = {
    name: kind
    for name, kind in dict(globals()).items()
    if isinstance(kind, type) and issubclass(kind, Form) and kind is not Form
}
