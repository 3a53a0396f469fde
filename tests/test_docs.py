"""The manual's code prints what it shows, its links lead somewhere, and its reference is current."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    *sorted(ROOT.glob("docs/**/*.md")),
    *sorted(ROOT.glob("specs/*.md")),
]


def examples(page):
    """Each block of Python, with the block of text right below it, if any, which shows what it prints."""
    pattern = r"^```python\n(.*?)^```$(?:\n\n```text\n(.*?)^```$)?"
    return re.findall(pattern, page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)


def code_blocks(page):
    return [code for code, _ in examples(page)]


def words_and_fractions(output):
    if "fit_seconds" in output:  # a leaderboard's last column is a timing
        output = re.sub(r"[\d.]+$", "", output, flags=re.MULTILINE)
    fraction = r"-?\d+\.\d*"
    return re.findall(r"\w+|\S", re.sub(fraction, "#", output)), re.findall(fraction, output)


def agrees(shown, printed):
    """The words must be the same, and each number within one unit of the last digit that is shown."""
    (words, fractions), (real_words, real_fractions) = map(words_and_fractions, (shown, printed))
    return words == real_words and all(
        abs(float(one) - float(real)) < 1.5 / 10 ** max(len(own.partition(".")[2]) for own in (one, real))
        for one, real in zip(fractions, real_fractions, strict=True)
    )


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_code_blocks_run_and_print_what_is_shown(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    namespace = {"__name__": "page"}
    for number, (code, shown) in enumerate(examples(page), 1):
        exec(compile(code, f"{page.name}, block {number}", "exec"), namespace)
        printed = capsys.readouterr().out
        assert not shown or agrees(shown, printed), f"block {number} now prints:\n{printed}"


def test_the_tutorial_shows_all_that_it_prints():
    assert all(shown for code, shown in examples(ROOT / "docs" / "tutorial.md") if "print(" in code)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_says_what_the_docstrings_say():
    script = runpy.run_path(str(ROOT / "docs" / "write_api.py"))
    is_current = script["PAGE"].read_text("utf-8") == script["page"]()
    assert is_current, "run: python docs/write_api.py"
