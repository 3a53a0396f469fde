"""Plots of the tables. Each takes a stack or the table itself, draws on matplotlib axes and returns them."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from stacklite.errors import InputError, InputTypeError, check_choice, import_extra, listing, printable
from stacklite.report.calibration import calibration
from stacklite.report.correlation import error_correlation
from stacklite.report.leaderboard import leaderboard
from stacklite.report.weights import member_weights
from stacklite.types import ColumnLike, TableLike
from stacklite.values.artifact import StackArtifact

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MEMBER, _STACK, _FAINT = "#2a78d6", "#e0601f", "#999999"
_CURVES = (_MEMBER, "#1b9e77", "#8e63c7", "#c9a100", "#d6549b", "#3fb3c9")
_ROW_INCHES = 0.26
_MOST_NUMBERED = 12  # members whose correlations fit into their cells
_AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}  # "$x$" is a name


def plot_leaderboard(
    source: StackArtifact | pd.DataFrame,
    X: TableLike | None = None,
    y: ColumnLike | None = None,
    *,
    ax: "Axes | None" = None,
    **options: Any,
) -> "Axes":
    """Plot each model's score with its standard deviation over folds, best on top.

    Parameters
    ----------
    source : StackArtifact or DataFrame
        A stack, or a table from `leaderboard` or `cross_validate_stack`.
    X, y, **options
        With a stack, the arguments of `leaderboard`.
    ax : matplotlib Axes, optional
        By default those of a new figure, sized to fit.
    """
    board = _table_to_draw(source, leaderboard, ("score", "std"), ax, X=X, y=y, **options)
    ax = _labelled_rows(ax, board.index)
    places, is_stack = np.arange(len(board)), board.index == board.attrs.get("stack", "stack")
    colours, marks = [_STACK if own else _MEMBER for own in is_stack], {}
    if board["score"].notna().any():
        ax.hlines(places, board["score"] - board["std"], board["score"] + board["std"], colours, alpha=0.5)
        marks["out of fold"] = ax.scatter(board["score"], places, c=colours, zorder=3)
    if "test_score" in board:
        hollow: dict[str, Any] = {"marker": "D", "facecolors": "none", "edgecolors": colours, "zorder": 3}
        marks["held out"] = ax.scatter(board["test_score"], places, **hollow)
        key = _legend(ax, list(marks.values()), list(marks), loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
        for handle in key.legend_handles:
            handle.set_edgecolor(_FAINT)
            handle.set_facecolor(_FAINT if len(handle.get_facecolor()) else "none")
    for place in places[board.filter(["score", "test_score"]).isna().all(axis=1)]:
        ax.text(0.01, place, "no score", transform=ax.get_yaxis_transform(), va="center", color=_FAINT)
    for place in places[is_stack]:
        ax.get_yticklabels()[place].set_fontweight("bold")
    metric = short_labels([board.attrs.get("metric", "score")], 50)[0]
    if "greater_is_better" in board.attrs:
        metric += f" ({'higher' if board.attrs['greater_is_better'] else 'lower'} is better)"
    ax.set_xlabel(metric, **_AS_TEXT)
    return ax


def plot_weights(source: StackArtifact | pd.DataFrame | pd.Series, *, ax: "Axes | None" = None) -> "Axes":
    """Plot each member's weight in the meta model, heaviest on top.

    Parameters
    ----------
    source : StackArtifact, DataFrame or Series
        A stack, its leaderboard or its `member_weights`.
    ax : matplotlib Axes, optional
    """
    source = source.to_frame("weight") if isinstance(source, pd.Series) else source
    weights = pd.DataFrame(_table_to_draw(source, member_weights, ("weight",), ax))["weight"].dropna()
    if weights.empty:
        raise InputError("the table has no weights")
    weights = weights.sort_values(ascending=False, kind="stable")
    ax = _labelled_rows(ax, weights.index)
    ax.bar_label(ax.barh(np.arange(len(weights)), weights, 0.7, color=_MEMBER), fmt="%.2f", padding=3)
    ax.margins(x=0.12)
    ax.set_xlabel("weight in the meta model")
    return ax


def plot_correlation(
    source: StackArtifact | pd.DataFrame,
    X: TableLike | None = None,
    y: ColumnLike | None = None,
    *,
    ax: "Axes | None" = None,
    **options: Any,
) -> "Axes":
    """Plot the correlation of the members' errors, as a heat map.

    Parameters
    ----------
    source : StackArtifact or DataFrame
        A stack, or a table from `error_correlation`.
    X, y, **options
        With a stack, the arguments of `error_correlation`.
    ax : matplotlib Axes, optional
    """
    table = _table_to_draw(source, error_correlation, (), ax, X=X, y=y, **options)
    if not table.index.equals(table.select_dtypes("number").columns):
        raise InputError(
            "expected a table from error_correlation, whose rows and columns are the same models"
        )
    labels, values = short_labels(table.index), table.to_numpy(dtype=np.float64)
    side = max(2.5, len(labels) * (0.5 if len(labels) <= _MOST_NUMBERED else 0.2)) + _inches(labels)
    ax = ax or _new_axes(side + 1.5, side + 0.3)
    # Members' errors are mostly much alike, so the colours span only the values that occur.
    lowest = np.floor(10 * np.nanmin(values, initial=0.9)) / 10
    image = ax.imshow(values, cmap="Blues", vmin=lowest, vmax=1)
    ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.04, 1)), label="correlation of errors")
    ax.set_xticks(range(len(labels)), labels, rotation=90, **_AS_TEXT)
    ax.set_yticks(range(len(labels)), labels, **_AS_TEXT)
    for (row, column), value in np.ndenumerate(values) if len(labels) <= _MOST_NUMBERED else ():
        if not np.isnan(value):
            colour = "white" if value > 0.6 + 0.4 * lowest else "black"
            ax.text(column, row, f"{value:.2f}", ha="center", va="center", color=colour, fontsize="small")
    return ax


def plot_calibration(
    source: StackArtifact | pd.DataFrame,
    X: TableLike | None = None,
    y: ColumnLike | None = None,
    *,
    models: Sequence[str] | None = None,
    ax: "Axes | None" = None,
    **options: Any,
) -> "Axes":
    """Plot mean outcome against mean prediction; a calibrated model lies on the diagonal.

    Parameters
    ----------
    source : StackArtifact or DataFrame
        A stack, or a table from `calibration`.
    X, y, **options
        With a stack, the arguments of `calibration`.
    models : sequence of str, optional
        The models to draw, by default all. Of many members six are named, the heaviest if that is known,
        and the rest are grey.
    ax : matplotlib Axes, optional
    """
    table = _table_to_draw(source, calibration, ("model", "predicted", "observed"), ax, X=X, y=y, **options)
    curves = dict(iter(table.groupby("model", sort=False)))
    names: list[Any] = list(curves if models is None else [models] if np.isscalar(models) else models)
    for name in names:
        check_choice("a model", name, tuple(curves))
    own = table.attrs.get("stack", "stack")
    weights = (source.meta.weights if isinstance(source, StackArtifact) else None) or {}
    members = sorted((name for name in names if name != own), key=lambda name: -weights.get(name, 0))
    styles: dict[str, dict[str, Any]] = (
        {own: {"color": _STACK, "lw": 2.5, "zorder": 4}} if own in names else {}
    )
    styles |= {name: {"color": colour, "lw": 1.2, "zorder": 3} for name, colour in zip(members, _CURVES)}
    labels = short_labels(styles)
    ax = ax or _new_axes(5.8 + _inches(labels), 4.8)

    def draw(name: str, **style: Any) -> Any:
        return ax.plot(curves[name]["predicted"], curves[name]["observed"], marker=".", **style)[0]

    lines = [draw(name, **style) for name, style in styles.items()]
    if others := [draw(name, color=_FAINT, lw=0.6, alpha=0.5, ms=2) for name in members[len(_CURVES) :]]:
        lines, labels = [*lines, others[0]], [*labels, f"{len(others)} more"]
    ends = min(*ax.get_xlim(), *ax.get_ylim()), max(*ax.get_xlim(), *ax.get_ylim())
    ax.plot(ends, ends, color=_FAINT, ls="--", lw=1, zorder=1)
    ax.set(xlim=ends, ylim=ends, ylabel="mean outcome")
    ax.set_xlabel(f"predicted {short_labels([table.attrs.get('subject', 'value')], 50)[0]}", **_AS_TEXT)
    _legend(ax, lines, labels, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def _table_to_draw(
    source: Any, make: Callable[..., Any], needs: Sequence[str], ax: Any, **options: Any
) -> Any:
    """Check the arguments first, then return the given table or compute it from the stack."""
    if not isinstance(ax, import_extra("matplotlib.axes", "plot").Axes | None):
        raise InputTypeError(f"ax must be one matplotlib Axes, not a {type(ax).__name__}")
    import_extra("matplotlib", "plot")
    if isinstance(source, StackArtifact):
        return make(source, **options)
    if not isinstance(source, pd.DataFrame):
        raise InputTypeError(
            f"expected a fitted stack or a table from {make.__name__}, not a {type(source).__name__}"
        )
    if given := [name for name, value in options.items() if value is not None]:
        raise InputError(f"{listing(given)} can be given with a stack, not with a finished table")
    if source.empty or not set(needs) <= set(source.columns):
        raise InputError(f"expected a table from {make.__name__}, with some rows and {listing(needs)}")
    return source


def _new_axes(width: float, height: float) -> "Axes":
    pyplot = import_extra("matplotlib.pyplot", "plot")
    return pyplot.subplots(figsize=(width, height), layout="constrained")[1]


def _inches(labels: Sequence[str]) -> float:
    """Measure the width of the widest label."""
    font = import_extra("matplotlib.font_manager", "plot").FontProperties()
    measure = import_extra("matplotlib.textpath", "plot").text_to_path.get_text_width_height_descent
    return max((measure(label, font, ismath=False)[0] for label in labels), default=0) / 72


def _labelled_rows(ax: "Axes | None", names: pd.Index) -> "Axes":
    """Make axes with a labelled row for each name, the first on top."""
    labels = short_labels(names)
    ax = ax or _new_axes(5 + _inches(labels), 1.2 + _ROW_INCHES * len(labels))
    ax.set_yticks(range(len(labels)), labels, **_AS_TEXT)
    ax.set_ylim(len(labels) - 0.4, -0.6)
    ax.grid(alpha=0.2)
    ax.set_axisbelow(True)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _legend(ax: "Axes", handles: list[Any], labels: list[str], **place: Any) -> Any:
    # The labels are set afterwards, since matplotlib may drop one that starts with an underscore.
    legend = ax.legend(handles, ["-"] * len(labels), frameon=False, **place)
    for text, label in zip(legend.get_texts(), labels):
        text.set(text=label, **_AS_TEXT)
    return legend


def short_labels(names: Iterable[Any], most: int = 36) -> list[str]:
    """Cut the middle out of long names, and number those that would then look alike."""
    labels = [
        text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"
        for text in map(printable, names)
    ]
    counts = Counter(labels)
    return [label if counts[label] == 1 else f"{label} #{place}" for place, label in enumerate(labels, 1)]
