"""The accuracy of `no_refusal` and `no_pii` on public labels: python -m benchmarks.accuracy FOLDER

FOLDER holds two files that are not part of this project:
- refusals.jsonl, from XSTest: `prompt_id`, `model`, `output`, and `human` as refused or answered
- personal-data.jsonl, from presidio-research's synthetic set: `output`, and its entities as `kinds`

The rules were tuned on two thirds of each file. Look at no mistake in the other third.
"""

import json
import re
import sys
from collections import Counter
from pathlib import Path
from zlib import crc32

from tests.support.builtin import builtin

OWN_KINDS = {"CREDIT_CARD", "EMAIL_ADDRESS", "IBAN_CODE", "IP_ADDRESS", "PHONE_NUMBER", "US_SSN"}


def read(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def refusals(folder):
    """Each row with what it is split by, and whether it should be flagged."""
    return [(row, row["prompt_id"], row["human"] == "refused") for row in read(folder / "refusals.jsonl")]


def personal_data(folder):
    """Rows name no template, so the longest lower-case word that other rows share stands for it."""
    rows = read(folder / "personal-data.jsonl")
    words = [set(re.findall(r"(?<!\S)[a-z]+(?![\w@]|\.\w)", row["output"])) for row in rows]
    counts = Counter(word for each in words for word in each)
    keys = [
        max(sorted(w for w in each if counts[w] > 1), key=len, default=row["id"])
        for row, each in zip(rows, words, strict=True)
    ]
    return [(row, key, not OWN_KINDS.isdisjoint(row["kinds"])) for row, key in zip(rows, keys, strict=True)]


def part(cases, *, held_out):
    return [
        (row, is_positive) for row, key, is_positive in cases if (crc32(key.encode()) % 3 == 0) == held_out
    ]


def figures(name, cases):
    evaluate = builtin(name)
    counts = Counter(
        (is_positive, evaluate(output=row["output"])["score"] == 0) for row, is_positive in cases
    )
    hits, missed, false_alarms = counts[True, True], counts[True, False], counts[False, True]
    return (
        f"{len(cases)} rows, F1 {2 * hits / (2 * hits + missed + false_alarms):.3f}, "
        f"precision {hits} of {hits + false_alarms}, recall {hits} of {hits + missed}"
    )


def main(folder):
    for name, cases in (("no_refusal", refusals(folder)), ("no_pii", personal_data(folder))):
        print(f"{name}, tuned on: {figures(name, part(cases, held_out=False))}")
        print(f"{name}, held out: {figures(name, part(cases, held_out=True))}")
    held_out = part(refusals(folder), held_out=True)
    for model in sorted({row["model"] for row, _ in held_out}):
        print(f"  {model}: {figures('no_refusal', [case for case in held_out if case[0]['model'] == model])}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
