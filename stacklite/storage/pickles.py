"""One model's estimators as a pickle that stands alone, and that says what it needs before it is opened."""

import gzip
import io
import pickle
import sys
import types
from dataclasses import dataclass, field
from typing import Any

from stacklite.errors import listing
from stacklite.storage.environment import Environment, environment_of
from stacklite.storage.errors import PickleError

# Protocol 4 crosses more environments than 5.
_PROTOCOL = 4
_NEIGHBOUR_TREES = ("sklearn.neighbors._kd_tree", "sklearn.neighbors._ball_tree")

# Where the classes are now that released files name under their old modules.
MOVED = {
    "stacklite.dates": "stacklite.models.dates",
    "stacklite.finals.base": "stacklite.models.base",
    "stacklite.finals.blend": "stacklite.models.blend",
    "stacklite.finals.calibration": "stacklite.models.pool",
    "stacklite.finals.layout": "stacklite.models.layout",
    "stacklite.finals.pool": "stacklite.models.pool",
    "stacklite.finals.raw": "stacklite.models.raw",
    "stacklite.training.selectors": "stacklite.adapters.selectors",
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(MOVED.get(module, module), name)


@dataclass(frozen=True)
class Pickle:
    """An unopened pickle.

    Attributes
    ----------
    data
        Gzipped, so that a loaded stack holds it small and copies it as it is.
    environment
        Its packages are those that unpickling imports.
    bytecode
        The interpreter whose bytecode it holds, such as "cpython-311"; None if it holds none.
    """

    data: bytes = field(repr=False)
    environment: Environment
    bytecode: str | None


def make_pickle(estimators: tuple[Any, ...], template: Any) -> Pickle:
    """Pickle fitted estimators, and the unfitted one that they were made from, if that is wanted."""
    import cloudpickle  # here, so that loading needs numpy and pandas alone

    class Watcher(cloudpickle.Pickler):
        def reducer_override(self, thing: Any) -> Any:
            reduced = super().reducer_override(thing)
            if type(thing).__module__ in _NEIGHBOUR_TREES:
                return _without_counters(*thing.__reduce__())
            if isinstance(thing, types.CodeType):
                code.append(thing)
            elif isinstance(thing, types.ModuleType):
                modules.add(thing.__name__)
            elif reduced is NotImplemented and isinstance(
                thing, type | types.FunctionType | types.BuiltinFunctionType
            ):
                modules.add(thing.__module__)
            return reduced

    modules: set[str] = set()
    code: list[types.CodeType] = []
    buffer = io.BytesIO()
    try:
        Watcher(buffer, _PROTOCOL).dump({"estimators": list(estimators), "template": template})
    except Exception as error:
        raise PickleError(f"it cannot be pickled ({type(error).__name__}: {error})") from error
    # By the module's spec, as compiled modules go by aliases: scikit-learn has one called "_loss".
    specs = (getattr(sys.modules.get(name), "__spec__", None) for name in modules - {"__main__"})
    packages = {spec.name.partition(".")[0] for spec in specs if spec} - sys.stdlib_module_names
    return Pickle(
        gzip.compress(buffer.getbuffer(), compresslevel=1, mtime=0),
        environment_of(filter(str.isidentifier, packages)),
        sys.implementation.cache_tag if code else None,
    )


def _without_counters(make: Any, arguments: Any, state: Any) -> tuple[Any, ...]:
    """A neighbour tree counts the work of its queries, which would make each of its pickles differ."""
    known = len(state) == 13 and all(type(number) is int for number in state[4:11])
    return make, arguments, (*state[:7], 0, 0, 0, 0, *state[11:]) if known else state


def open_pickle(packed: Pickle) -> tuple[tuple[Any, ...], Any]:
    """The estimators and the template. This runs whatever code the pickle holds."""
    if packed.bytecode not in (None, sys.implementation.cache_tag):
        raise PickleError(
            f"its pickle was not opened: it holds bytecode of Python {packed.environment.python} "
            "(a lambda, or a function or class of the main script), which can crash this Python"
        )
    if missing := packed.environment.missing():
        raise PickleError(f"its pickle was not opened: it needs {listing(missing)}, which cannot be imported")
    try:
        content = _Unpickler(io.BytesIO(gzip.decompress(packed.data))).load()
        return tuple(content["estimators"]), content["template"]
    except Exception as error:
        raise PickleError(f"its pickle failed to open ({type(error).__name__}: {error})") from error
