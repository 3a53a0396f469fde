"""What the starter weighs: its file, saving against fitting, and one row against one default LightGBM.

    python -m benchmarks.starter [table ...]

It uses only the public functions, so it also runs against an earlier release, for that one's file sizes.
"""

import io
import sys
import time
import warnings

from lightgbm import LGBMClassifier, LGBMRegressor

import stacklite as sl
from benchmarks.harness import duration, print_header, print_row, side_by_side
from benchmarks.tables import split

TABLES = ["breast-cancer", "concrete", "german-credit", "california-housing", "dry-bean"]


def measure(name: str) -> None:
    data = split(name, most_rows=4000)
    regression, file = data.task == "regression", io.BytesIO()
    spec = sl.starter_spec(data.X, data.y, task="regression" if regression else "classification")
    start = time.perf_counter()
    stack = sl.fit_stack(spec, data.X, data.y)
    fitted = time.perf_counter()
    sl.save(stack, file)
    fitting, saving = fitted - start, time.perf_counter() - fitted
    loaded, row = sl.load(io.BytesIO(file.getvalue())), data.X_test[:1]

    # LightGBM gets its text as categories beforehand, and names that it accepts.
    plain = data.X.astype(dict.fromkeys(data.X.select_dtypes(exclude=["number", "bool"]), "category"))
    plain = plain.set_axis([f"c{place}" for place in range(plain.shape[1])], axis=1)
    booster, its_row = (
        (LGBMRegressor if regression else LGBMClassifier)(verbose=-1).fit(plain, data.y),
        plain[:1],
    )
    one_row = side_by_side(
        {"ours": lambda: sl.predict(loaded, row), "its": lambda: booster.predict(its_row)}, calls=50
    )
    print_row(
        name,
        "{:,} x {}".format(*data.X.shape),
        f"{len(file.getvalue()) / 1e6:.2f} MB",
        duration(fitting),
        f"{saving / fitting:.2f}",
        duration(one_row["ours"]),
        f"{one_row['ours'] / one_row['its']:.2f}",
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print_header("table", "size", "file", "fit", "save over fit", "one row", "over LightGBM")
    for table in sys.argv[1:] or TABLES:
        measure(table)
