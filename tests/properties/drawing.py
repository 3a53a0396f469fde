import pytest
from hypothesis import strategies as st

from stacklite.testing import datasets, stack_specs

# Drawn folds often leave rows or classes out, which stacklite rightly warns of.
quiet = pytest.mark.filterwarnings("ignore::stacklite.StackliteWarning")


def any_datasets(**bounds):
    widest = {"containers": ("frame", "array", "sparse"), "max_outputs": 2, "grouped": None, "weighted": None}
    return datasets(**widest | bounds)


def cases(sets=None, **bounds):
    """Pairs of a spec and the data set that it suits."""
    sets = any_datasets() if sets is None else sets
    return sets.flatmap(lambda data: st.tuples(stack_specs(data, **bounds), st.just(data)))
