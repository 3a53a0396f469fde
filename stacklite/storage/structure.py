"""Building a stack from a manifest. Every rule of the format is checked here, and no model is run."""

from dataclasses import replace
from typing import Any

from stacklite.data.labels import Target
from stacklite.data.schema import Schema
from stacklite.frozen import FrozenMap
from stacklite.storage.archive import Entries
from stacklite.storage.descriptions import metadata_text
from stacklite.storage.limits import COLUMNS_PER_NAME, MAX_STACK_DEPTH
from stacklite.storage.model_json import read_stored
from stacklite.storage.out_of_fold import read_out_of_fold
from stacklite.storage.schema_json import read_inputs, read_origin, read_schema, read_stored_target
from stacklite.storage.spec_pickle import read_spec
from stacklite.storage.strict_json import Node
from stacklite.storage.value_json import read_text
from stacklite.values.artifact import StackArtifact
from stacklite.values.fitted import Member, Meta, Model
from stacklite.values.predictions import output_names
from stacklite.values.specs import METHODS

_FINGERPRINT = "[0-9a-f]{64}"
_KINDS = {"predict_proba": ["probability"], "decision_function": ["score"], "predict": ["label", "value"]}


def read_file(entries: Entries) -> StackArtifact:
    """Build the stack. Each model has its unchecked forms and its unopened pickle in `stored`."""
    manifest = entries.manifest
    stack = _read_stack(manifest["stack"], entries, 0)
    if kept := manifest["out_of_fold"]:
        stack = read_out_of_fold(entries.take_json(kept["json"]), entries.arrays(kept["arrays"]), stack)
    stack = replace(stack, stored_spec=read_spec(manifest, entries))
    manifest["files"].demand(not entries.left, "lists an entry that nothing refers to")
    if manifest["version"].value == 1:
        return stack
    with manifest["metadata"].constructing():
        return replace(stack, _metadata=metadata_text(manifest["metadata"].mapping()))


def _read_stack(node: Node, entries: Entries, depth: int) -> StackArtifact:
    node.demand(depth <= MAX_STACK_DEPTH, f"is nested more than {MAX_STACK_DEPTH} stacks deep")
    schema, target = read_schema(node["schema"]), read_stored_target(node["target"])
    members = [_read_member(own, entries, schema, target, depth) for own in node["members"].items()]
    node.demand(
        members and len({m.name for m in members}) == len(members), "must have members with distinct names"
    )
    if "origin" in node:
        origin = read_origin(node["origin"], schema)
        members = [replace(member, origin=replace(origin)) for member in members]
    raw = read_inputs(node["passthrough"], schema) if node["passthrough"] else None
    node.demand(raw is None or raw.positions, "has a passthrough of no columns")
    folds = node["folds"].text(_FINGERPRINT) if node["folds"] else None
    meta = _read_meta(node["meta"], entries, target, depth, folds)

    width = sum(len(member.outputs) for member in members) + (len(raw.positions) if raw else 0)
    node.demand(
        len(meta.inputs.source) == len(meta.inputs.positions) == width,
        "has a meta model that reads other columns than its members and passthrough give",
    )
    with node.constructing():
        return StackArtifact(FrozenMap((member.name, member) for member in members), meta, raw)


def _read_member(node: Node, entries: Entries, source: Schema, target: Target, depth: int) -> Member:
    method = node["method"].choice(METHODS)
    kind = node["kind"].choice(_KINDS[method])
    serve = node["serve"].choice(("refit", "blend") + ("outside",) * (depth == 0))
    key = node["key"].text(_FINGERPRINT) if node["key"] else None
    fields = _read_fields(node, entries, source, target, depth, [method])
    endings = output_names("", kind, target)
    characters = len(fields["name"]) * len(endings) + sum(map(len, endings))
    node.spend("columns", COLUMNS_PER_NAME * len(endings) + characters // 8)
    loss = node["loss"].text() if "loss" in node else None
    member = Member(**fields, method=method, kind=kind, serve=serve, key=key, loss=loss)
    node.demand(
        (serve == "outside") == (not member.class_order),
        "must have estimators unless it is an outside member",
    )
    return _with_stored(member, node, entries)


def _read_meta(node: Node, entries: Entries, target: Target, depth: int, folds: str | None) -> Meta:
    methods = tuple(method.choice(METHODS) for method in node["methods"].items())
    node.demand(methods and len(set(methods)) == len(methods), "must have distinct methods")
    pairs = (pair.items(2) for pair in node["weights"].items()) if node["weights"] else None
    metrics = (pair.items(2) for pair in node["metrics"].items()) if "metrics" in node else ()
    meta = Meta(
        **_read_fields(node, entries, read_schema(node["source"]), target, depth, methods),
        methods=methods,
        default=node["default"].flag(),
        weights=None if pairs is None else {read_text(name): weight.number() for name, weight in pairs},
        seed=node["seed"].integer(0, 2**32 - 1),
        metrics={read_text(label): name.text() if name else None for label, name in metrics},
        folds_fingerprint=folds,
    )
    node.demand(len(meta.class_order) == 1, "must have one estimator")
    node.demand(meta.class_order[0] or not target.n_classes, "must say which classes its estimator has seen")
    return _with_stored(meta, node, entries)


def _read_fields(
    node: Node, entries: Entries, source: Schema, target: Target, depth: int, methods: Any
) -> dict[str, Any]:
    """Read the fields that members and the meta model have in common."""
    inputs = read_inputs(node["inputs"], source)
    class_order = tuple(_read_seen(own, target) for own in node["seen"].items())
    node.demand(inputs.positions or not class_order, "must read a column")
    stacks = []
    for own in node["stacks"].items(len(class_order)) if node["stacks"] else ():
        stacks.append(inner := _read_stack(own, entries, depth + 1))
        own.demand(
            len(inner.schema) == len(inputs.schema), "reads another number of columns than it is given"
        )
        own.demand(_shape(inner.target) == _shape(target), "predicts something else than the stack around it")
        own.demand(set(inner.meta.methods) >= set(methods), "lacks a method that is asked of it")
    return {
        "name": read_text(node["name"]),
        "description": node["description"].text(),
        "inputs": inputs,
        "target": target,
        "estimators": tuple(stacks),
        "class_order": class_order,
        "fit_seconds": node["fit_seconds"].number(),
    }


def _read_seen(node: Node, target: Target) -> tuple[int, ...]:
    class_order = tuple(place.integer(0, target.n_classes - 1) for place in node.items())
    node.demand(len(set(class_order)) == len(class_order), "has the same class twice")
    return class_order


def _with_stored(model: Model, node: Node, entries: Entries) -> Model:
    own = node["estimator"]
    node.demand(
        bool(own) == bool(model.class_order and not model.estimators), "must have either estimators or stacks"
    )
    return replace(model, stored=read_stored(own, entries, model)) if own else model


def _shape(target: Target) -> tuple[str, int, int]:
    return target.task, target.n_classes, len(target.outputs or ())
