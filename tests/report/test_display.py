"""Plots and HTML."""

import io
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from sklearn.compose import make_column_selector
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import stacklite as sl
from stacklite.report.plots import short_labels
from tests.report.stacks import ODD_NAMES, TASKS, fitted, models, oddly_named, table

PLOTS = ["plot_leaderboard", "plot_weights", "plot_correlation", "plot_calibration"]


@pytest.fixture
def ax():
    return pytest.importorskip("matplotlib.figure").Figure().subplots()


def labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def test_the_leaderboard_is_drawn_with_the_best_on_top(ax):
    board = sl.leaderboard(fitted("binary"), *table("binary", seed=1))
    assert sl.plot_leaderboard(board, ax=ax) is ax
    assert labels(ax) == list(board.index)
    assert ax.yaxis_inverted()
    for dots, column in zip(ax.collections[1:], ["score", "test_score"], strict=True):
        np.testing.assert_allclose(dots.get_offsets(), np.c_[board[column], range(3)])
    assert ax.get_xlabel() == "log_loss (lower is better)"


def test_each_bar_stands_beside_its_name(ax):
    stack = sl.fit_stack(sl.StackSpec(models("regression")[::-1]), *table("regression"))
    sl.plot_weights(stack, ax=ax)
    assert labels(ax) == ["line", "tree"]
    assert dict(zip(labels(ax), (bar.get_width() for bar in ax.patches))) == stack.meta.weights


@pytest.mark.parametrize("task", TASKS)
def test_the_map_and_the_curves_show_their_tables(task, ax):
    stack = fitted(task)
    curve = sl.calibration(stack, n_bins=3).query("model == 'tree'")[["predicted", "observed"]]
    np.testing.assert_allclose(
        sl.plot_calibration(stack, models="tree", n_bins=3, ax=ax).lines[0].get_xydata(), curve
    )
    np.testing.assert_allclose(
        sl.plot_correlation(stack, ax=ax).images[0].get_array(), sl.error_correlation(stack)
    )


@pytest.mark.parametrize("plot", PLOTS)
def test_names_stay_text_in_plots(plot):
    matplotlib = pytest.importorskip("matplotlib")
    pyplot = pytest.importorskip("matplotlib.pyplot")
    chosen = {"models": ODD_NAMES[:6]} if plot == "plot_calibration" else {}
    figure, file = getattr(sl, plot)(oddly_named(), **chosen).figure, io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(file, format="svg")
    pyplot.close(figure)
    texts = {text.text for text in ElementTree.fromstring(file.getvalue()).findall(".//{*}text")}
    assert {*ODD_NAMES[:5], r"two\nlines"} <= texts


def test_long_names_that_differ_in_the_middle_stay_apart():
    shown = short_labels([f"{'a' * 50}{number}{'z' * 50}" for number in range(3)])
    assert len(set(shown)) == 3
    assert max(map(len, shown)) <= 40


@pytest.mark.parametrize("plot", PLOTS)
def test_plots_refuse_what_they_cannot_draw(plot, ax, monkeypatch):
    draw = getattr(sl, plot)
    with pytest.raises(sl.StackliteError, match="expected a table from"):
        draw(table("binary")[0], ax=ax)
    with pytest.raises(sl.StackliteError, match="one matplotlib Axes"):
        draw(fitted("binary"), ax=[ax])
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"\[plot\]"):
        draw(fitted("binary"))


class Page(HTMLParser):
    """The text of each table row, and every tag and attribute that was used."""

    def __init__(self, thing):
        super().__init__()
        self.rows, self.used, self.open = [[]], set(), []
        self.feed(thing._repr_html_())
        assert not self.open

    def handle_starttag(self, tag, attributes):
        self.used |= {tag, *dict(attributes)}
        self.rows += [[]] * (tag == "tr")
        self.open += [tag] * (tag != "br")

    def handle_endtag(self, tag):
        assert self.open.pop() == tag
        self.rows += [[]] * (tag == "tr")

    def handle_data(self, data):
        if self.open[-1] != "style":
            self.rows[-1].append(data)

    def row(self, name):
        return next(row for row in self.rows if name in row)


def test_html_shows_which_columns_each_model_reads():
    stack = sl.fit_stack(sl.StackSpec(models("binary", "blend"), passthrough=["b"], cv=3), *table("binary"))
    for page in (Page(stack), Page(stack.spec)):
        assert page.row("line")[:3] == ["a", "b", "→"]
        assert page.row("tree")[:3] == ["c", "a", "→"]
        assert page.row("passed through raw")[0] == "b"
        assert "DecisionTreeClassifier" in page.row("tree")
    assert Page(stack).row("not read")[-1] == "d"
    assert f"predict_proba · blend of 3 · weight {stack.meta.weights['tree']:.2f}" in Page(stack).row("tree")


def test_names_stay_text_in_html():
    stack, sneaky = oddly_named(), '" onmouseover="alert(1)'
    spec = sl.ModelSpec(sneaky, LogisticRegression(class_weight={"</pre><img>": 1}), [sneaky])
    ours = {
        "div",
        "span",
        "b",
        "bdi",
        "style",
        "table",
        "tbody",
        "tr",
        "td",
        "details",
        "summary",
        "pre",
        "br",
    }
    for thing in (stack, stack.spec, stack.members[ODD_NAMES[0]], spec):
        assert Page(thing).used <= ours | {"class", "title", "rowspan"}
    assert Page(spec).rows[1][0] == sneaky
    assert all(Page(stack).row(name) for name in [*ODD_NAMES[:5], ODD_NAMES[-1], "<b>"])


def test_html_of_every_kind_of_selector_and_member():
    page = Page(
        sl.StackSpec(
            [
                sl.ModelSpec("slice", make_pipeline(StandardScaler(), LogisticRegression()), slice("a", "c")),
                sl.ModelSpec("mask", sl.OutOfBag(RandomForestClassifier()), [False, True]),
                sl.ModelSpec("chosen", LogisticRegression(), make_column_selector("a")),
                sl.ModelSpec("given", sl.Outside(np.zeros(3))),
                sl.ModelSpec("nested", sl.StackSpec(models("binary"))),
            ],
            cv=[([0], [1])],
        )
    )
    assert [page.row(name)[0] for name in ("slice", "mask", "chosen", "given", "nested", "tree")] == [
        "columns a:c",
        "1",
        "chosen by make_column_selector",
        "fitted elsewhere",
        "all columns",
        "c",
    ]


def test_html_of_a_wide_table_stays_small():
    spec = sl.ModelSpec("wide", LogisticRegression(), range(100_000))
    assert len(spec._repr_html_()) < 10_000
    assert "99,994 more" in Page(spec).row("wide")
