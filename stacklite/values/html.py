"""Specs and fitted stacks as HTML for notebooks: columns flow to members, and members to the meta model.

There is no script and nothing is fetched. Neither scikit-learn nor matplotlib is imported.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from html import escape
from typing import Any

import numpy as np

from stacklite.data.schema import Inputs
from stacklite.errors import printable
from stacklite.values.artifact import FittedModel, Member, StackArtifact
from stacklite.values.specs import ModelSpec, OutOfBag, Outside, StackSpec, summary

_COLUMNS_SHOWN, _COLUMNS_FOLDED, _MOST_CHARACTERS = 6, 60, 1500
_NO_MATH = "tex2jax_ignore mathjax_ignore"  # or a notebook would typeset a name between dollar signs

# Colours are the page's own or translucent, so that light and dark themes both work.
_STYLE = """
.stacklite{font:13px/1.45 system-ui,sans-serif;overflow-x:auto;max-width:1000px}
.stacklite table.sl-flow{border-collapse:collapse;border:0;margin:6px 0;font:inherit;color:inherit;
 table-layout:auto}
.stacklite .sl-flow>tbody>tr{background:none!important;border:0}
.stacklite .sl-flow>tbody>tr+tr{border-top:1px solid #8883}
.stacklite .sl-flow>tbody>tr>td{border:0;padding:3px 0;text-align:left;vertical-align:middle}
.stacklite .sl-flow>tbody>tr>.sl-columns{text-align:right;max-width:400px}
.stacklite .sl-flow>tbody>tr>.sl-arrow{padding:0 7px;opacity:.6}
.stacklite .sl-flow>tbody>tr>.sl-final{border-left:2px solid #2a78d6;padding-left:8px;vertical-align:top}
.stacklite .sl-column{display:inline-block;margin:1px;padding:0 6px;border-radius:9px;background:#8883;
 max-width:170px;overflow:hidden;text-overflow:ellipsis;white-space:nowrap;vertical-align:middle}
.stacklite .sl-model{border:1px solid #8888;border-radius:6px;padding:3px 8px;min-width:150px;
 max-width:340px;overflow-wrap:anywhere}
.stacklite .sl-model:has(details[open]){max-width:none}
.stacklite .sl-final>.sl-model{border-color:#2a78d6;background:#2a78d620}
.stacklite .sl-note{opacity:.7;font-size:12px;overflow-wrap:anywhere}
.stacklite .sl-bar{height:4px;margin:2px 0;border-radius:2px;background:#2a78d6}
.stacklite summary{cursor:pointer;display:list-item}
.stacklite pre{white-space:pre-wrap;font-size:11px;margin:4px 0;background:none;color:inherit}
""".replace("\n", "")


@dataclass
class _Card:
    """One model. `details` is HTML; all else is plain text."""

    name: str
    description: str
    notes: list[str] = field(default_factory=list)
    details: str = ""
    bar: float = 0.0

    def __str__(self) -> str:
        head = f'<b><bdi>{_text(self.name)}</bdi></b> <span class="sl-note">{_text(self.description)}</span>'
        if self.details:
            head = f"<details><summary>{head}</summary>{self.details}</details>"
        notes = f'<div class="sl-note">{_text(" · ".join(self.notes))}</div>' * bool(self.notes)
        bar = f'<div class="sl-bar" style="width:{self.bar:.0%}"></div>' * (self.bar >= 0.005)
        return f'<div class="sl-model">{head}{notes}{bar}</div>'


def render(thing: StackSpec | ModelSpec | OutOfBag | Outside | StackArtifact | Member) -> str:
    """The HTML of a spec, a fitted stack or one of its members."""
    if isinstance(thing, StackArtifact):
        body = _stack(thing)
    elif isinstance(thing, StackSpec):
        body = _stack_spec(thing)
    elif isinstance(thing, Member):
        body = _flow([_member(thing)])
    elif isinstance(thing, ModelSpec):
        body = _flow([_model_spec(thing)])
    else:
        body = _parameters(thing)
    return f'<div class="stacklite {_NO_MATH}"><style>{_STYLE}</style>{body}</div>'


def _stack_spec(spec: StackSpec) -> str:
    cv, meta = spec.cv, spec.meta
    folds = _count(cv, "fold") if isinstance(cv, int) else type(cv).__name__
    folds = _count(len(cv), "given fold") if isinstance(cv, tuple) else folds
    facts = [*filter(None, [spec.task]), _count(len(spec.models), "member"), folds, f"seed {spec.seed}"]
    final = _Card("meta model", "default")
    if meta is not None:
        final = _Card("meta model", summary(meta), details=_parameters(meta))
    raw = None if spec.passthrough == () else _selector(spec.passthrough)
    return _heading("StackSpec", facts) + _flow([_model_spec(model) for model in spec.models], final, raw)


def _model_spec(spec: ModelSpec) -> tuple[str, _Card]:
    estimator, notes = spec.estimator, [spec.method] * (spec.method != "auto")
    card = _Card(spec.name, summary(estimator), notes)
    if isinstance(estimator, Outside):
        return _note("fitted elsewhere"), card
    card.notes, card.details = [*notes, spec.serve], _parameters(estimator)
    return _selector(spec.features), card


def _stack(stack: StackArtifact) -> str:
    target, weights = stack.target, stack.meta.weights or {}
    facts = [stack.task, _count(len(stack.members), "member")]
    if stack.folds is not None:
        facts += [_count(stack.folds.n_rows, "row"), _count(len(stack.folds), "fold")]
    rows = [_member(member) for member in stack.members.values()]
    for _, card in rows:
        if card.name in weights:
            card.notes.append(f"weight {weights[card.name]:.2f}")
            card.bar = weights[card.name] / max(sum(weights.values()), 1)
    final = _Card("meta model", stack.meta.description, details=_fitted_details(stack.meta))
    if target.outputs or target.classes is not None:
        predicted = target.outputs or np.asarray(target.classes).tolist()
        final.details = f"{_note('predicts')} {_chips(predicted)}{final.details}"
    readers = [*(member.inputs for member in stack.members.values()), stack.passthrough]
    taken = {place for inputs in readers if inputs for place in inputs.positions}
    unread = [name for place, name in enumerate(stack.schema.names) if place not in taken]
    return (
        _heading("StackArtifact", facts)
        + _flow(rows, final, _columns(stack.passthrough) if stack.passthrough else None)
        + (f"<div>{_note('not read')} {_chips(unread)}</div>" if unread else "")
    )


def _member(member: Member) -> tuple[str, _Card]:
    if member.serve == "outside":
        return _note("fitted elsewhere"), _Card(member.name, member.description, [member.method])
    serving = f"blend of {len(member.class_order)}" if member.serve == "blend" else member.serve
    card = _Card(member.name, member.description, [member.method, serving], _fitted_details(member))
    return _columns(member.inputs), card


def _fitted_details(model: FittedModel) -> str:
    if model.estimators and isinstance(model.estimators[0], StackArtifact):
        return _stack(model.estimators[0])
    return "" if model.spec is None else _parameters(model.spec.estimator)


def _parameters(estimator: Any) -> str:
    if isinstance(estimator, StackSpec):
        return _stack_spec(estimator)
    text = repr(estimator)
    lines = (text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}…").splitlines()
    return f"<pre>{'<br>'.join(map(_text, lines))}</pre>"


def _flow(rows: Sequence[tuple[str, _Card]], final: _Card | None = None, raw: str | None = None) -> str:
    cells = [(columns, str(card)) for columns, card in rows]
    if raw is not None:
        cells.append((raw, _note("passed through raw")))
    arrow = '<td class="sl-arrow">&rarr;</td>'
    lines = [f'<td class="sl-columns">{columns}</td>{arrow}<td>{card}</td>' for columns, card in cells]
    if final is not None:
        lines = [line + arrow for line in lines]
        lines[0] += f'<td class="sl-final" rowspan="{len(lines)}">{final}</td>'
    return f'<table class="sl-flow"><tbody>{"".join(f"<tr>{line}</tr>" for line in lines)}</tbody></table>'


def _selector(features: Any) -> str:
    if features is None or features is True:
        return _note("all columns")
    if isinstance(features, slice):
        ends = (features.start, features.stop, *[features.step] * (features.step is not None))
        return _note(f"columns {':'.join('' if end is None else str(end) for end in ends)}")
    if callable(features):
        return _note(f"chosen by {getattr(features, '__name__', type(features).__name__)}")
    items = features if isinstance(features, tuple) else (features,)
    if items and isinstance(items[0], bool):
        items = tuple(place for place, chosen in enumerate(items) if chosen)
    return _chips(items)


def _columns(inputs: Inputs) -> str:
    if len(inputs.positions) == len(inputs.source) > _COLUMNS_SHOWN:
        return _folded(f"all {len(inputs.source):,} columns", inputs.source.names)
    return _chips(inputs.columns)


def _chips(names: Sequence[Any]) -> str:
    shown, rest = names[:_COLUMNS_SHOWN], names[_COLUMNS_SHOWN:]
    return "".join(map(_chip, shown)) + (_folded(f"{len(rest):,} more", rest) if rest else "")


def _folded(caption: str, names: Sequence[Any]) -> str:
    left_off = _note(f" and {len(names) - _COLUMNS_FOLDED:,} more") * (len(names) > _COLUMNS_FOLDED)
    chips = "".join(map(_chip, names[:_COLUMNS_FOLDED]))
    return f"<details><summary>{_note(caption)}</summary>{chips}{left_off}</details>"


def _chip(name: Any) -> str:
    return f'<span class="sl-column" title="{_text(name)}">{_text(name)}</span>'


def _heading(kind: str, facts: Sequence[str]) -> str:
    return f"<div><b>{kind}</b> {_note(' · '.join(facts))}</div>"


def _note(text: str) -> str:
    return f'<span class="sl-note">{_text(text)}</span>'


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _text(value: Any) -> str:
    return escape(printable(value))
