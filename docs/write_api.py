"""Writes reference/api.md from the docstrings. Run `python docs/write_api.py` after you change one."""

import inspect
import textwrap
from pathlib import Path

from numpydoc.docscrape import NumpyDocString

import stacklite
from stacklite import estimators, forms, testing, types

PAGE = Path(__file__).parent / "reference" / "api.md"
INTRODUCTION = """\
<!-- Written by docs/write_api.py. Change the docstrings, and run that script. -->

# Every public name

The names in this list are in `stacklite`. After them come those of
[`stacklite.estimators`](#stackliteestimators), [`stacklite.testing`](#stacklitetesting),
[`stacklite.forms`](#stackliteforms) and [`stacklite.types`](#stacklitetypes). All other modules are private.
`help()` on a name shows the same text, and the [glossary](glossary.md) explains the words.
The examples assume `numpy as np`, `pandas as pd` and the stacklite names that they use."""

TOPICS = {
    "Describing a stack": "ModelSpec StackSpec starter_spec spec_from_config OutOfBag Outside",
    "Fitting": "fit_stack prune from_sklearn",
    "Fitting step by step": "select_features make_folds oof_predict build_meta_matrix fit_meta "
    "assemble_stack blend_predict",
    "Predicting": "predict predict_proba decision_function transform oof_matrix oof_stack_predict "
    "serving_summary",
    "Files": "save load read_manifest input_schema to_onnx",
    "Reports": "leaderboard cross_validate_stack member_weights contributions error_correlation calibration "
    "coefficients feature_importances permutation_importance",
    "Plots": "plot_leaderboard plot_weights plot_correlation plot_calibration",
    "Models that stacklite supplies": "LogPool NonNegativeBlend Average NetworkClassifier "
    "NetworkRegressor DateNumbers BoundedNumbers CommonLevels",
    "Results": "StackArtifact Member Meta DecisionRule Folds Predictions MetaMatrix",
    "Errors": "StackliteError InputError InputTypeError ModelError MissingExtraError FileFormatError "
    "UnusableModelError PickleError StackliteWarning",
}
LISTS = ("Parameters", "Attributes", "Returns", "Raises")


def call(name, thing):
    """Spell out how it is called, without the annotations, which the parameters' list gives in words."""
    signature = inspect.signature(thing)
    bare = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
    line = name + str(inspect.Signature(bare))
    return "```py\n" + textwrap.fill(line, 90, subsequent_indent="    ") + "\n```"


def item(entry):
    names = ", ".join(f"`{name}`" for name in entry.name.split(", ") if name)
    head = " ".join(filter(None, [names, entry.type and f"*{entry.type}*"]))
    description = textwrap.indent("\n".join(entry.desc), "  ")
    return f"- {head}:\n{description}" if entry.desc else f"- {head}"


def described(name, thing):
    """Yield the paragraphs about one function or class."""
    doc = NumpyDocString(inspect.cleandoc(thing.__doc__))
    yield f"### `{name}`"
    if inspect.isfunction(thing) or doc["Parameters"]:  # the other classes are not for users to call
        yield call(name, thing)
    yield "\n".join(doc["Summary"])
    yield "\n".join(doc["Extended Summary"] + doc["Notes"])
    for title in filter(doc.get, LISTS):
        yield f"**{title}**"
        yield "\n".join(map(item, doc[title]))
    if doc["Examples"]:
        yield "```pycon\n" + "\n".join(doc["Examples"]) + "\n```"


def paragraphs():
    sections = [(title, stacklite, names.split()) for title, names in TOPICS.items()]
    if missing := set(stacklite.__all__) - {name for *_, names in sections for name in names}:
        raise LookupError(f"add {sorted(missing)} to TOPICS in {Path(__file__).name}")
    for module in (estimators, testing, forms):
        own = [name for name in module.__all__ if name not in stacklite.__all__]
        sections.append((module.__name__, module, [name for name in own if callable(getattr(module, name))]))

    yield INTRODUCTION
    yield "\n".join(
        f"- {title}: " + ", ".join(f"[`{name}`](#{name.lower()})" for name in names.split())
        for title, names in TOPICS.items()
    )
    for title, module, names in sections:
        yield f"## {title}"
        for name in names:
            yield from described(name, getattr(module, name))
    yield "## stacklite.types"
    yield f"```py\n{inspect.getsource(types)}```"


def page():
    return "\n\n".join(filter(None, paragraphs())) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
