"""Seeded fuzzing of the reader, under a cap on memory and on the processor time of each case.

    python -m tests.storage.fuzz FIRST_SEED END_SEED

Damaged bytes must be refused or change nothing. An edit with its hashes put right may be another sound
stack; it must be refused, or else load and then predict or raise our error.
"""

import copy
import json
import random
import resource
import signal
import sys
import warnings
from collections import Counter
from pathlib import Path

import numpy as np

import stacklite as sl
from stacklite.storage.errors import FileFormatError, UnusableModelError
from tests.storage.read_files import outputs
from tests.storage.samples import WITH_FORMS, sample
from tests.storage.support import array_in, loaded, objects_in, sample_file, unzipped, zipped

SPARE_MEMORY, SECONDS_EACH = 2**30, 5
ODD_VALUES = [
    None,
    True,
    False,
    -1,
    0,
    1,
    2,
    3,
    2**24,
    2**31,
    10**30,
    0.5,
    "",
    "x",
    "\ud800",
    [],
    {},
    [[]],
    [0],
]
ODD_NUMBERS = [-1, 0, 1, 2, 255, 2**24, 2**31 - 1, -(2**31), 1e308, np.nan, np.inf]


def damage_bytes(data, chance):
    data, place = bytearray(data), chance.randrange(len(data))
    if chance.random() < 0.4:  # the zip's directory, where a byte says the most
        place = chance.randrange(data.index(b"PK\x01\x02"), len(data))
    match chance.randrange(6):
        case 0:
            del data[place:]
        case 1:
            data[place : place + chance.randrange(9)] = chance.randbytes(chance.randrange(9))
        case 2:
            data[place : place + 4] = chance.choice([bytes(4), b"\xff" * 4])
        case _:
            data[place] ^= 1 << chance.randrange(8)
    return bytes(data)


def slots_in(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        if key not in ("files", "parameters"):  # made afresh, and never read
            yield value, key
            yield from slots_in(value[key])


def edit_json(data, chance):
    entries = unzipped(data)
    name = chance.choice(
        ["manifest.json", chance.choice([name for name in entries if name.endswith(".json")])]
    )
    slots = list(slots_in(entries[name]))
    owner, key = chance.choice(slots)
    match chance.randrange(6):
        case 0:
            del owner[key]
        case 1 if isinstance(owner, list):
            owner.insert(chance.randrange(len(owner)), owner[key])
        case 2 if type(owner[key]) is int:
            owner[key] += chance.choice([-8, -1, 1, 8])
        case 3 | 4:  # what stands under the same key elsewhere is well formed, and so gets furthest
            owner[key] = copy.deepcopy(chance.choice([other[k] for other, k in slots if k == key]))
        case _:
            owner[key] = chance.choice(ODD_VALUES)
    return zipped(entries)


def edit_arrays(data, chance):
    entries = unzipped(data)
    stem = chance.choice([name.removesuffix(".json") for name in entries if name.endswith(".json")][1:])
    references = [own for own in objects_in(entries[f"{stem}.json"]) if "offset" in own and all(own["shape"])]
    array = array_in(entries, stem, chance.choice(references))
    array = array.view({"b": np.uint8, "M": np.int64}.get(array.dtype.kind, array.dtype))
    with np.errstate(all="ignore"):
        array.flat[chance.randrange(array.size)] = np.array(chance.choice(ODD_NUMBERS)).astype(array.dtype)
    return zipped(entries)


def outcome(seed):
    chance = random.Random(seed)
    name, kind = chance.choice(list(WITH_FORMS)), ("bytes", "json", "json", "arrays")[seed % 4]
    own, change = sample(name), {"bytes": damage_bytes, "json": edit_json, "arrays": edit_arrays}[kind]
    data = change(sample_file(name), chance)
    try:
        stack = loaded(data)
    except (FileFormatError, UnusableModelError):
        return f"{kind}: refused"
    try:
        same = outputs(stack, own.rows, own.outside) == outputs(own.stack, own.rows, own.outside)
        if stack.meta.matrix is not None:
            sl.oof_matrix(stack)
    except sl.StackliteError:
        same = False
    assert same or kind != "bytes", "damaged bytes changed an answer"
    return f"{kind}: {'the same answers' if same else 'another stack'}"


if __name__ == "__main__":
    list(map(sample_file, WITH_FORMS))
    cap = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + SPARE_MEMORY
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    signal.signal(signal.SIGPROF, lambda *_: sys.exit(f"seed {seed} took more than {SECONDS_EACH} s"))
    warnings.simplefilter("ignore")
    counts = Counter()
    for seed in range(int(sys.argv[1]), int(sys.argv[2])):
        signal.setitimer(signal.ITIMER_PROF, SECONDS_EACH)
        try:
            counts[outcome(seed)] += 1
        except Exception as error:
            error.add_note(f"with seed {seed}")
            raise
    signal.setitimer(signal.ITIMER_PROF, 0)
    print(json.dumps(dict(sorted(counts.items()))))
