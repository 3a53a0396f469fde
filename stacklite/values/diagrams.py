"""Diagrams of specs and fitted stacks: columns flow to members, and members to the meta model.

Each value describes itself as a `Diagram`, and this module draws it as text, or as HTML with no script.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

from stacklite.data.schema import Inputs
from stacklite.errors import listing, printable

_COLUMNS_SHOWN, _COLUMNS_FOLDED, _MOST_CHARACTERS = 6, 60, 1500
_ESTIMATOR_WIDTH = 60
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
.stacklite .sl-flow>tbody>tr>.sl-meta{border-left:2px solid #2a78d6;padding-left:8px;vertical-align:top}
.stacklite .sl-column{display:inline-block;margin:1px;padding:0 6px;border-radius:9px;background:#8883;
 max-width:170px;overflow:hidden;text-overflow:ellipsis;white-space:nowrap;vertical-align:middle}
.stacklite .sl-model{border:1px solid #8888;border-radius:6px;padding:3px 8px;min-width:150px;
 max-width:340px;overflow-wrap:anywhere}
.stacklite .sl-model:has(details[open]){max-width:none}
.stacklite .sl-meta>.sl-model{border-color:#2a78d6;background:#2a78d620}
.stacklite .sl-note{opacity:.7;font-size:12px;overflow-wrap:anywhere}
.stacklite .sl-bar{height:4px;margin:2px 0;border-radius:2px;background:#2a78d6}
.stacklite summary{cursor:pointer;display:list-item}
.stacklite pre{white-space:pre-wrap;font-size:11px;margin:4px 0;background:none;color:inherit}
""".replace("\n", "")


@dataclass(frozen=True)
class Columns:
    """Names of columns or classes. If there is a caption, it is shown and the names are folded behind it."""

    names: Sequence[object] = ()
    caption: str = ""

    @staticmethod
    def of(inputs: Inputs) -> "Columns":
        is_whole = len(inputs.positions) == len(inputs.source) > _COLUMNS_SHOWN
        return Columns(inputs.columns, f"all {len(inputs.source):,} columns" * is_whole)


ELSEWHERE = Columns(caption="fitted elsewhere")


@dataclass(frozen=True)
class Card:
    """One model. Its `details` are its parameters, or the diagram of a nested stack."""

    name: str
    description: str = ""
    columns: Columns = Columns()
    notes: Sequence[str] = ()
    details: "Diagram | str" = ""
    weight: float | None = None


@dataclass(frozen=True)
class Diagram:
    """What there is to show of a stack or of one model. `footnotes` are pairs of a caption and names."""

    title: str = ""
    facts: Sequence[str] = ()
    members: Sequence[Card] = ()
    meta: Card | None = None
    raw: Columns | None = None
    footnotes: Sequence[tuple[str, Columns]] = ()


class Drawn:
    """Base of the values that a notebook shows as a diagram. `print` shows a whole stack as a table."""

    def _diagram(self) -> Diagram:
        raise NotImplementedError

    def _repr_html_(self) -> str:
        return f'<div class="stacklite {_NO_MATH}"><style>{_STYLE}</style>{_html(self._diagram())}</div>'

    def __str__(self) -> str:
        diagram = self._diagram()
        return "\n".join(_text_lines(diagram)) if diagram.title else repr(self)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _text_lines(diagram: Diagram) -> list[str]:
    cards = [*diagram.members, *filter(None, [diagram.meta])]
    rows = [
        [
            card.name,
            "" if card.weight is None else f"weight {card.weight:.2f}",
            _estimator(card),
            _listed(card.columns),
        ]
        for card in cards
    ]
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = [printable(f"{diagram.title}: {', '.join(diagram.facts)}")]
    for card, row in zip(cards, rows):
        lines.append("".join(f"  {cell:{width}}" for cell, width in zip(row, widths) if width).rstrip())
        if isinstance(card.details, Diagram):
            lines += [f"    {line}" for line in _text_lines(card.details)]
    footnotes = [*([("passed through raw", diagram.raw)] if diagram.raw else []), *diagram.footnotes]
    return lines + [printable(f"  {caption}: {_listed(names)}") for caption, names in footnotes]


def _estimator(card: Card) -> str:
    """The estimator with its parameters, or in a few words if those are many or unknown."""
    whole = " ".join(card.details.split()) if isinstance(card.details, str) else ""
    return whole if 0 < len(whole) <= _ESTIMATOR_WIDTH else card.description


def _listed(columns: Columns) -> str:
    return columns.caption or listing(columns.names)


def _html(diagram: Diagram) -> str:
    full_bar = max(sum(card.weight or 0 for card in diagram.members), 1)
    cells = [(card.columns, _card(card, full_bar)) for card in diagram.members]
    if diagram.raw is not None:
        cells.append((diagram.raw, _note("passed through raw")))
    arrow = '<td class="sl-arrow">&rarr;</td>'
    lines = [f'<td class="sl-columns">{_chips(read)}</td>{arrow}<td>{card}</td>' for read, card in cells]
    if diagram.meta is not None:
        lines = [line + arrow for line in lines]
        lines[0] += f'<td class="sl-meta" rowspan="{len(lines)}">{_card(diagram.meta)}</td>'
    return (
        f"<div><b>{diagram.title}</b> {_note(' · '.join(diagram.facts))}</div>" * bool(diagram.title)
        + f'<table class="sl-flow"><tbody>{"".join(f"<tr>{line}</tr>" for line in lines)}</tbody></table>'
        + "".join(f"<div>{_note(caption)} {_chips(names)}</div>" for caption, names in diagram.footnotes)
    )


def _card(card: Card, full_bar: float = 1) -> str:
    head = f"<b><bdi>{_escaped(card.name)}</bdi></b> {_note(card.description)}"
    if card.details:
        details = _html(card.details) if isinstance(card.details, Diagram) else _parameters(card.details)
        head = f"<details><summary>{head}</summary>{details}</details>"
    said = [*card.notes, *([] if card.weight is None else [f"weight {card.weight:.2f}"])]
    notes = f'<div class="sl-note">{_escaped(" · ".join(said))}</div>' * bool(said)
    share = (card.weight or 0) / full_bar
    bar = f'<div class="sl-bar" style="width:{share:.0%}"></div>' * (share >= 0.005)
    return f'<div class="sl-model">{head}{notes}{bar}</div>'


def _parameters(text: str) -> str:
    lines = (text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}…").splitlines()
    return f"<pre>{'<br>'.join(map(_escaped, lines))}</pre>"


def _chips(columns: Columns) -> str:
    if columns.caption:
        return _folded(columns.caption, columns.names) if columns.names else _note(columns.caption)
    shown, rest = columns.names[:_COLUMNS_SHOWN], columns.names[_COLUMNS_SHOWN:]
    return "".join(map(_chip, shown)) + (_folded(f"{len(rest):,} more", rest) if rest else "")


def _folded(caption: str, names: Sequence[object]) -> str:
    left_off = _note(f" and {len(names) - _COLUMNS_FOLDED:,} more") * (len(names) > _COLUMNS_FOLDED)
    chips = "".join(map(_chip, names[:_COLUMNS_FOLDED]))
    return f"<details><summary>{_note(caption)}</summary>{chips}{left_off}</details>"


def _chip(name: object) -> str:
    return f'<span class="sl-column" title="{_escaped(name)}">{_escaped(name)}</span>'


def _note(text: str) -> str:
    return f'<span class="sl-note">{_escaped(text)}</span>'


def _escaped(value: object) -> str:
    return escape(printable(value))
