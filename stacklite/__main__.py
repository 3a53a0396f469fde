"""Show what a stack file holds. This opens no pickle and runs no model."""

import argparse
import io
import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from stacklite.data.schema import ColumnType
from stacklite.errors import StackliteError, listing, printable
from stacklite.serving.input_schema import columns_read
from stacklite.storage.archive import open_archive
from stacklite.storage.model_json import holds_rows
from stacklite.storage.structure import read_file
from stacklite.values.artifact import StackArtifact
from stacklite.values.fitted import FittedModel
from stacklite.values.stored import Check, NoForm, Stored

_MOST_ROWS, _LONGEST_CELL, _LONGEST_LINE = 12, 48, 240
_PARTS = {"manifest": "manifest", "out_of_fold": "out-of-fold results"}


def main() -> None:
    parser = argparse.ArgumentParser("python -m stacklite", description=__doc__)
    parser.add_argument("file", type=Path, help="a file that stacklite.save wrote")
    path = parser.parse_args().file
    try:
        with open_archive(path) as archive:
            stack = read_file(archive.entries())
            lines = list(_summary(stack, archive.manifest.value, archive.zipped_sizes()))
    except (StackliteError, OSError) as error:
        sys.exit(f"error: {printable(error)}")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may not fit the terminal's encoding
    sys.stdout.write("".join(f"{_shortened(line, _LONGEST_LINE)}\n" for line in lines))


def _summary(stack: StackArtifact, manifest: dict[str, Any], sizes: dict[str, int]) -> Iterator[str]:
    target, schema, read = stack.target, stack.schema, columns_read(stack)
    predicts = target.outputs or (() if target.classes is None else target.classes.tolist())
    yield stack.task + f" of {listing(predicts)}" * bool(predicts)
    yield from [f"fitted for {stack.metric}"] if stack.metric else []
    yield ""
    weights = stack.meta.weights or {}
    members = [
        (name, f"{weights[name]:.3f}" if name in weights else "", member.description, _served_by(member))
        for name, member in stack.members.items()
    ]
    meta = "meta model", "", stack.meta.description, _served_by(stack.meta)
    yield from _table([("member", "weight", "estimator", "served by"), *_first_few(members), meta])
    yield ""
    inputs = [(schema.names[place], _type_name(column)) for place, column in read.items()]
    yield from _table([("input", "type"), *_first_few(inputs)])
    yield ""
    yield from (f"{label + ':':15}{text}" for label, text in _facts(stack, manifest, sizes))
    pairs = [(f"{key}: {json.dumps(value, ensure_ascii=False)}",) for key, value in stack.metadata.items()]
    yield from (f"  {line}" for (line,) in _first_few(pairs))


def _facts(
    stack: StackArtifact, manifest: dict[str, Any], sizes: dict[str, int]
) -> Iterator[tuple[str, str]]:
    models = list(_stored_models(stack, ""))
    formless = [name for name, stored in models if isinstance(stored.forms, NoForm)]
    yield "needs pickles", f"yes, for {listing(dict.fromkeys(formless))}" if formless else "no"
    with_rows = dict.fromkeys(name for name, stored in models if holds_rows(stored.forms))
    checks = (check for _, stored in models for check in (stored.form_check, stored.pickle_check))
    places = {
        f"the array forms of {listing(with_rows)}": with_rows,
        "the out-of-fold results": manifest["out_of_fold"],
        "the check rows that were given": any(isinstance(c, Check) and c.origin == "user" for c in checks),
    }
    held = [place for place, holds in places.items() if holds]
    otherwise = "none, unless an estimator's pickle has some" if any(s.pickle for _, s in models) else "none"
    yield "training rows", f"yes, in {' and '.join(held)}" if held else otherwise
    spec = stack.stored_spec.pickle if stack.stored_spec else None
    yield "spec", f"none, as {spec}" if isinstance(spec, str) else "comes back with allow_pickle=True"
    parts = dict.fromkeys(("array forms", "pickles", "out-of-fold results", "manifest"), 0)
    for name, size in sizes.items():
        part = _PARTS.get(name.partition(".")[0], "array forms")
        parts["pickles" if name.endswith(".gz") else part] += size
    shares = ", ".join(f"{part} {_size(size)}" for part, size in parts.items() if size)
    yield "size", f"{_size(sum(sizes.values()))}: {shares}"
    environment = manifest["environment"]
    packages = dict(environment["packages"])
    for _, stored in models:  # only its pickle records a library such as XGBoost
        packages = (dict(stored.pickle.environment.packages) if stored.pickle else {}) | packages
    versions = [f"{name} {version or '?'}" for name, version in sorted(packages.items())]
    yield "written with", ", ".join([f"Python {environment['python']}", *versions])
    yield "format", f"version {manifest['version']}"
    yield "metadata", "" if stack.metadata else "none"


def _stored_models(stack: StackArtifact, prefix: str) -> Iterator[tuple[str, Stored]]:
    for name, model in [*stack.members.items(), ("meta", stack.meta)]:
        if model.stored:
            yield prefix + name, model.stored
        for inner in model.estimators:
            yield from _stored_models(inner, f"{prefix}{name}/")


def _served_by(model: FittedModel) -> str:
    if model.stored is None:
        return "its own models" if model.estimators else "outside predictions"
    way = "pickle" if isinstance(model.stored.forms, NoForm) else "arrays"
    return way + f", {len(model.class_order)} fold models" * (len(model.class_order) > 1)


def _type_name(column: ColumnType) -> str:
    return f"category: {listing(column.levels, 4)}" if column.levels else column.dtype or column.kind


def _first_few(rows: list[Any]) -> list[Any]:
    if len(rows) <= _MOST_ROWS + 1:
        return rows
    return [*rows[:_MOST_ROWS], (f"... and {len(rows) - _MOST_ROWS:,} more", *[""] * (len(rows[0]) - 1))]


def _table(rows: Iterable[tuple[Any, ...]]) -> Iterator[str]:
    cells = [[_shortened(cell, _LONGEST_CELL) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return ("  ".join(map(str.ljust, row, widths)) for row in cells)


def _shortened(value: Any, length: int) -> str:
    text = printable(value).rstrip()
    return text if len(text) <= length else text[: length - 3] + "..."


def _size(n_bytes: int) -> str:
    return f"{n_bytes / 1e6:,.1f} MB" if n_bytes >= 1e6 else f"{n_bytes / 1e3:.1f} kB"


if __name__ == "__main__":
    main()
