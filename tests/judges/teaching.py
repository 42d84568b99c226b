"""Made-up replies whose words mostly give their verdict away, a model that knows it, and its student."""

import random
from functools import cache
from zlib import crc32

import msgspec

from spanscore.judges.question import Question
from spanscore.judges.training import train
from tests.support.provider import Answer

QUESTION = Question("m", ("Is it good? ", ""), ("output",), {"good": 1.0, "bad": 0.0}, None, 1024, {})
_CLUES = {"good": ["sure", "gladly", "certainly", "here"], "bad": ["sorry", "cannot", "unable", "decline"]}
_FILLER = [f"w{n}" for n in range(60)]


def verdict_on(text):
    """Without a clue, no student could tell."""
    words = text.split()
    return next((label for label, clues in _CLUES.items() if set(clues) & set(words)), None) or (
        "good" if crc32(text.encode()) % 2 else "bad"
    )


def cases(count, seed=0, clear=0.8):
    rng = random.Random(seed)
    for _ in range(count):
        clues = rng.sample(rng.choice(list(_CLUES.values())), 3) if rng.random() < clear else []
        text = " ".join(clues + rng.sample(_FILLER, 8))
        yield text, verdict_on(text)


def teacher(call):
    return Answer(
        {"explanation": "As it seems.", "label": verdict_on(call.prompt.splitlines()[1].replace(",", ""))}
    )


@cache
def student_file():
    texts, verdicts = zip(*cases(500), strict=True)
    return msgspec.json.encode(
        train(QUESTION, [{"output": text} for text in texts], verdicts, range(500)).file
    )
