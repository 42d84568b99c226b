"""What evaluators return, as the daemon receives it."""

import json

import pytest

from spanscore_sandbox.results import Failure, Result

pytestmark = pytest.mark.asyncio(loop_scope="module")

RETURNS = """
import dataclasses, datetime, decimal, enum, fractions, typing
import numpy as np

class Grade(enum.Enum):
    GOOD = "good"

@dataclasses.dataclass
class Verdict:
    score: float
    reason: str
    tries: int = 1

class Pair(typing.NamedTuple):
    score: float
    label: str

class Odd:
    def __str__(self):
        return "odd"

def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value

def loop():
    value = []
    value.append(value)
    return value

def evaluate(output):
    return %s
"""

GOOD = {
    "None": (),
    "[]": (),
    "{'score': None}": (),
    "0": (Result(0),),
    "2**70": (Result(2.0**70),),
    "False": (Result(0, "false"),),
    "''": (Result(label=""),),
    "np.float32(0.5)": (Result(0.5),),
    "np.array(3)": (Result(3),),
    "np.bool_(True)": (Result(1, "true"),),
    "np.str_('ok')": (Result(label="ok"),),
    "decimal.Decimal('0.25')": (Result(0.25),),
    "fractions.Fraction(1, 2)": (Result(0.5),),
    "Grade.GOOD": (Result(label="good"),),
    "'cut \\ud83d'": (Result(label="cut \ufffd"),),
    "{'score': True}": (Result(1, "true"),),
    "{'score': 1, 'label': 5, 'explanation': ['a']}": (Result(1, "5", "['a']"),),
    "{'score': 1, 'explanation': 'a\\nb\\udc00'}": (Result(1, explanation="a\nb\ufffd"),),
    "{'score': 1, 'explanation': 'x' * 10**6}": (Result(1, explanation="x" * 7999 + "…"),),
    "{'score': 0, 'passed': False, 'metadata': {'a': 1}}": (Result(0, metadata={"passed": False, "a": 1}),),
    "{'name': 'tone', 'error': 'no text'}": (Result(name="tone", error=Failure("exception", "no text")),),
    "Verdict(1, 'fine')": (Result(1, explanation="fine", metadata={"tries": 1}),),
    "Pair(1, 'ok')": (Result(1, "ok"),),
    "[{'score': 1}, None, {'name': 'b', 'label': 'x'}]": (Result(1), Result(label="x", name="b")),
}
METADATA = {
    "{'a': np.arange(2), np.int64(1): {np.float32(1)}}": {"a": [0, 1], "1": [1.0]},
    "{'a': float('nan'), 'b': 2**70, 'c': (1,)}": {"a": None, "b": 2**70, "c": [1]},
    "{(1, 2): Odd(), 'day': datetime.date(2027, 1, 2)}": {"(1, 2)": "odd", "day": "2027-01-02"},
    "['a']": {"value": ["a"]},
}
BAD = {
    "float('nan')": "the score is nan",
    "{'score': float('-inf')}": "the score is -inf",
    "10**400": "the score is inf",
    "{'score': '0.5'}": "`score` is of type str",
    "{'socre': 1}": "its keys are 'socre'",
    "{}": "neither `score` nor `label`",
    "1j": "of type complex",
    "b'x'": "of type bytes",
    "Odd()": "of type Odd",
    "np.ones(2)": "of type ndarray",
    "(1, 2)": "a tuple of bare values",
    "'x' * 10**6": "over 1000 characters",
    "[{'name': str(n), 'score': 1} for n in range(101)]": "at most 100",
}


@pytest.mark.parametrize("returned", GOOD)
async def test_a_good_result(call, returned):
    assert await call(RETURNS % returned) == GOOD[returned]


@pytest.mark.parametrize("metadata", METADATA)
async def test_metadata_arrives_as_json(call, metadata):
    (result,) = await call(RETURNS % f"{{'score': 1, 'metadata': {metadata}}}")
    assert json.loads(json.dumps(result.metadata, allow_nan=False)) == METADATA[metadata]


@pytest.mark.parametrize("value", ["'x' * 10**6", "nested(200)", "nested(5000)", "loop()", "10**5000"])
async def test_metadata_past_the_limits_does_not_cost_the_score(call, value):
    (result,) = await call(RETURNS % f"{{'score': 1, 'metadata': {{'a': {value}}}}}")
    assert (result.score, list(result.metadata)) == (1, ["dropped"])


@pytest.mark.parametrize("returned", BAD)
async def test_rubbish_is_an_error_and_never_a_score(call, returned):
    (result,) = await call(RETURNS % returned)
    assert (result.score, result.error.type) == (None, "bad_result")
    assert BAD[returned] in result.error.message


async def test_one_bad_score_does_not_cost_the_others(call):
    scores = "[{'name': 'a', 'score': 1}, {'name': 'b', 'score': 1e999}, 7, {'name': 'a', 'score': 0}]"
    outcome = await call(RETURNS % scores)
    assert [(result.name, result.score, bool(result.error)) for result in outcome] == [
        ("a", 1, False),
        ("b", None, True),
        ("[2]", None, True),
        ("[3]", None, True),
    ]


async def test_many_wordy_scores_keep_their_values(call):
    outcome = await call(RETURNS % "[{'name': n, 'score': n, 'explanation': 'é' * 7000} for n in range(50)]")
    assert [(result.name, result.score) for result in outcome] == [(str(n), n) for n in range(50)]
    assert all(result.explanation.startswith("éé") for result in outcome)


async def test_a_result_is_read_before_the_next_call_changes_it(sandbox, source):
    code = """
        seen = {}
        def evaluate(output):
            seen[output] = 1
            return {"score": 1, "metadata": seen}
    """
    evaluator = await sandbox.load(source(code))
    evaluated = await evaluator.evaluate([{"output": "a"}, {"output": "b"}])
    assert [list(result.metadata) for (result,) in evaluated.outcomes] == [["a"], ["a", "b"]]
