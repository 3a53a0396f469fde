"""Opening a stack file."""

from dataclasses import replace
from typing import Any

from stacklite.errors import InputTypeError, StackliteError, warn
from stacklite.frozen import FrozenMap
from stacklite.process import native_threads
from stacklite.storage.archive import open_archive
from stacklite.storage.errors import PickleError, UnusableModelError
from stacklite.storage.files import PathOrFile
from stacklite.storage.pickles import changes_since, open_pickle, read_environment
from stacklite.storage.spec_pickle import with_spec
from stacklite.storage.structure import read_file
from stacklite.storage.verifying import difference
from stacklite.values.artifact import StackArtifact
from stacklite.values.fitted import FittedModel, Meta, Model
from stacklite.values.specs import ModelSpec
from stacklite.values.stored import Environment, NoForm, Stored, Unchecked

_ALLOW_PICKLE = (
    "load(..., allow_pickle=True) serves it from its pickle. Unpickling runs whatever code the file holds, "
    "so allow it only for a file that you trust"
)


def load(path: PathOrFile, *, allow_pickle: bool = False) -> StackArtifact:
    """Open a stack that `save` wrote, in this environment or any other.

    Each array form and each pickle must answer its check rows as it did when it was saved. One that does
    not is never used.

    Parameters
    ----------
    path : path or binary file
    allow_pickle : bool
        Bring the estimators and the spec back too. That runs whatever code the file holds, so it is only for
        files that you trust. Without it nothing is unpickled, and the stack serves from its array forms.

    Raises
    ------
    FileFormatError
        The file is damaged, foreign, of a newer format or past a limit.
    UnusableModelError
        A model has neither a verified array form nor, where that is allowed, a verified pickle.
    """
    if not isinstance(allow_pickle, bool):  # "false" from a settings file must not run code
        raise InputTypeError(f"allow_pickle must be True or False, not {allow_pickle!r}")
    with open_archive(path) as archive:
        entries = archive.entries()
        reviver = _Reviver(read_environment(entries.manifest["environment"]), allow_pickle)
        stack = reviver.stack(read_file(entries), "")
    if reviver.faults:
        raise UnusableModelError("\n".join(dict.fromkeys(reviver.faults)))
    if allow_pickle:
        try:
            stack = with_spec(stack)
        except PickleError as error:
            reviver.notes.append(f"the stack comes without its spec: {error}")
    for note in dict.fromkeys(reviver.notes):
        warn(note)
    return stack


def read_manifest(path: PathOrFile) -> dict[str, Any]:
    """Read a stack file's manifest and nothing else. This works for any format version and any models.

    Parameters
    ----------
    path : path or binary file

    Returns
    -------
    dict
        Plain JSON values, as specs/format.md describes them.
    """
    with open_archive(path) as archive:
        return archive.manifest.value


class _Reviver:
    """Checks each model's array forms and pickle, keeps what passes, and collects messages on the rest."""

    def __init__(self, environment: Environment, allow_pickle: bool) -> None:
        self.environment, self.allow_pickle = environment, allow_pickle
        self.faults: list[str] = []
        self.notes: list[str] = []

    def stack(self, stack: StackArtifact, within: str) -> StackArtifact:
        members = FrozenMap((name, self.model(member, within)) for name, member in stack.members.items())
        return replace(stack, members=members, meta=self.model(stack.meta, within))

    def model(self, model: Model, within: str) -> Model:
        title = f"{within}{model.title}"
        if (stored := model.stored) is None:
            return replace(model, estimators=tuple(self.stack(s, f"{title} > ") for s in model.estimators))

        form_fault = ""
        if isinstance(stored.forms, NoForm):
            form_fault = f"has no array form ({stored.forms.reason})"
        elif fault := difference(model, stored.form_check):
            stored = replace(stored, form_fault=fault)
            form_fault = f"has an array form that {fault}{_changed(self.environment)}"
        opened, pickle_fault = self._opened(model, stored, title)
        if form_fault and opened is None:
            self.faults.append(f"{title} {form_fault}; {pickle_fault}")
        elif stored.form_fault:
            self.notes.append(f"{title} {form_fault}; it serves from its pickle")
        elif opened is None and self.allow_pickle and stored.pickle:
            self.notes.append(f"{title} serves from its array form, without estimators: {pickle_fault}")
        return opened or model

    def _opened(self, model: Model, stored: Stored, title: str) -> tuple[Model | None, str]:
        """Return the model with the estimators from its pickle, or None and the reason why not."""
        if stored.pickle is None:
            return None, "the file has no pickle of it"
        if not self.allow_pickle:
            return None, _ALLOW_PICKLE
        environment = stored.pickle.environment
        try:
            listed, template = open_pickle(stored.pickle, "estimators", "template")
            estimators = tuple(listed)
        except PickleError as error:
            return None, f"{error}{_changed(environment)}"
        if len(estimators) != len(model.class_order):
            return None, f"its pickle holds {len(estimators)} estimators, not {len(model.class_order)}"
        opened = replace(
            model,
            estimators=estimators,
            spec=_spec_from_template(model, template),
            stored=replace(stored, estimators=estimators),
        )
        # If the check started OpenMP's threads, a worker that is forked later would hang on its first row.
        with native_threads(1):
            fault = difference(opened, stored.pickle_check)
        if fault:
            return None, f"its pickle {fault}{_changed(environment)}"
        if isinstance(stored.pickle_check, Unchecked) and changes_since(environment):
            self.notes.append(
                f"{title} has no check rows, so nothing shows that its pickle still predicts the same"
                f"{_changed(environment)}"
            )
        return opened, ""


def _spec_from_template(model: FittedModel, template: Any) -> ModelSpec | None:
    """Return the meta model's spec, with which `prune` and the reports fit it again."""
    if template is None or not isinstance(model, Meta):
        return None
    try:
        return ModelSpec(model.name, template)
    except StackliteError:  # another version cannot clone it; the fitted one can serve all the same
        return None


def _changed(environment: Environment) -> str:
    changes = changes_since(environment)
    return f"; changed since it was saved: {', '.join(changes)}" if changes else "; no library has changed"
