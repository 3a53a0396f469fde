"""Save the sample stacks, each beside new rows and its outputs on them.

    python -m tests.storage.write_files FOLDER  # all of them, with pickles
    python -m tests.storage.write_files tests/storage/golden/v2 --golden

Golden files are made when a format version is released, and never again.
"""

import json
import sys
from pathlib import Path

import pandas as pd
from scipy.sparse import issparse

import stacklite as sl
from tests.storage.read_files import outputs
from tests.storage.samples import WITH_FORMS, WITH_OWN_PICKLES, WITHOUT_FORMS, sample


def plain(rows):
    if isinstance(rows, pd.DataFrame):
        text = json.dumps(rows.astype(object).where(rows.notna(), None).to_dict("records"), default=str)
        return json.loads(text)
    return (rows.toarray() if issparse(rows) else rows).tolist()


def write(folder, golden):
    folder.mkdir(parents=True, exist_ok=True)
    for name in WITH_FORMS | WITH_OWN_PICKLES | ({} if golden else WITHOUT_FORMS):
        own = sample(name)
        pickles = not golden or name in ("sparse", "reviews", *WITH_OWN_PICKLES)
        sl.save(own.stack, folder / f"{name}.stack", **{"pickles": pickles} | own.options)
        outside = own.outside and {member: values.tolist() for member, values in own.outside.items()}
        expected = {
            "rows": plain(own.rows),
            "outside": outside,
            "outputs": outputs(own.stack, own.rows, outside),
        }
        if own.options.get("oof"):
            expected["out_of_fold"] = {
                member.name: member.oof.values.sum(axis=0).tolist() for member in own.stack.members.values()
            }
        (folder / f"{name}.json").write_text(json.dumps(expected, allow_nan=False) + "\n")


if __name__ == "__main__":
    write(Path(sys.argv[1]), "--golden" in sys.argv)
