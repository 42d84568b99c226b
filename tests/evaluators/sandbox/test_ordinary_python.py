"""The policy accepts ordinary code, and never changes what it computes."""

import asyncio
import json
import runpy
from pathlib import Path

import pytest

from spanscore.evaluators.source import PythonSource
from spanscore_sandbox.results import Result

pytestmark = pytest.mark.asyncio(loop_scope="module")

SAMPLES = Path(__file__).parents[2] / "data" / "evaluators"
CASES = json.loads((SAMPLES / "cases.json").read_text())
NEED_INSTALLING = json.loads((SAMPLES / "needs.json").read_text())  # tests/install runs those.
IDIOMS = SAMPLES / "idioms.py"


def as_result(returned):
    if isinstance(returned, bool):
        return Result(float(returned), str(returned).lower())
    if isinstance(returned, dict):
        return Result(**returned)
    return Result(label=returned) if isinstance(returned, str) else Result(returned)


@pytest.mark.parametrize("name", sorted(CASES.keys() - NEED_INSTALLING.keys()))
async def test_a_sample_returns_what_cpython_does(sandbox, name):
    evaluator = await sandbox.load(PythonSource(name, SAMPLES / f"{name}.py"))
    evaluated = await evaluator.evaluate([case["args"] for case in CASES[name]])
    assert evaluated.outcomes == [(as_result(case["returns"]),) for case in CASES[name]]
    assert len(evaluated.seconds) == len(CASES[name])


async def test_idioms_compute_the_same_with_and_without_the_policy(sandbox):
    plain = await asyncio.to_thread(runpy.run_path, str(IDIOMS))
    names = list(plain["IDIOMS"])
    expected = {name: await asyncio.to_thread(plain["evaluate"], name) for name in names}

    evaluator = await sandbox.load(PythonSource("idioms", IDIOMS))
    evaluated = await evaluator.evaluate([{"output": name} for name in names])

    assert len(names) > 20
    assert dict(zip(names, evaluated.outcomes, strict=True)) == {
        n: (Result(label=expected[n]),) for n in names
    }


async def test_a_long_chain_of_branches(call):
    branches = "".join(f"    elif output == {n}: return {n}\n" for n in range(500))
    assert await call(f"def evaluate(output):\n    if not output: return\n{branches}", 499) == (Result(499),)


async def test_an_async_evaluator_can_use_asyncio(call):
    code = """
        import asyncio
        async def length(word):
            await asyncio.sleep(0.001)
            return await asyncio.to_thread(len, word)
        async def evaluate(output):
            async with asyncio.timeout(5):
                return sum(await asyncio.gather(*map(length, output.split())))
    """
    assert await call(code, "one three") == (Result(8),)


async def test_a_traceback_shows_the_evaluators_own_lines(call):
    code = """
        import json
        def parse(text):
            return json.loads(text)
        def evaluate(output):
            return parse(output)["score"]
    """
    (result,) = await call(code)
    assert (result.score, result.error.type) == (None, "exception")
    assert result.error.message.splitlines() == [
        "scorer.py:3: JSONDecodeError: Expecting value: line 1 column 1 (char 0)",
        '  File "scorer.py", line 5, in evaluate',
        '    return parse(output)["score"]',
        '  File "scorer.py", line 3, in parse',
        "    return json.loads(text)",
    ]


async def test_prints_logs_and_warnings_are_captured(sandbox, source):
    code = """
        import logging, warnings
        print("loading")
        def evaluate(output):
            print("saw", output)
            logging.getLogger(__name__).warning("odd")
            warnings.warn("careful")
            return 1
    """
    evaluator = await sandbox.load(source(code))
    first, second = [await evaluator.evaluate([{"output": text}]) for text in "ab"]
    assert first.outcomes == [(Result(1),)]
    assert first.printed.startswith("loading\nsaw a\nodd\nscorer.py:6: UserWarning: careful")
    assert second.printed == "saw b\nodd\n"


async def test_endless_printing_is_cut_short(sandbox, source):
    evaluator = await sandbox.load(source("def evaluate(output): print('é' * 10**7); return 1"))
    evaluated = await evaluator.evaluate([{"output": ""}])
    assert evaluated.outcomes == [(Result(1),)]
    assert len(evaluated.printed) < 70_000
    assert evaluated.printed.endswith("[more was printed]\n")


@pytest.mark.parametrize("value", [2**70, "cut \ud83d", {"a": [None, 1.5, True]}, "\0é🙂"], ids=ascii)
async def test_an_argument_arrives_as_it_is(call, value):
    assert await call("def evaluate(output): return ascii(output)", value) == (Result(label=ascii(value)),)


async def test_calls_that_are_given_one_list_each_get_their_own(sandbox, source):
    evaluator = await sandbox.load(source("def evaluate(output): output.append(1); return len(output)"))
    for shared in ([0], [2**70]):
        assert (await evaluator.evaluate([{"output": shared}] * 3)).outcomes == [(Result(2),)] * 3


async def test_workers_do_not_share_a_random_sequence(call):
    code = (
        "import random, numpy.random\ndef evaluate(output): return f'{random.random()} {numpy.random.rand()}'"
    )
    first, second = [(await call(code))[0].label.split() for _ in range(2)]
    assert not set(first) & set(second)


async def test_missing_nltk_data_is_named_with_the_fix(call):
    (result,) = await call("from nltk.corpus import stopwords\ndef evaluate(output): stopwords.words()")
    assert "add stopwords to `nltk_data`" in result.error.message


async def test_typing_extensions_and_tokenize_need_no_install(call):
    code = """
        import io, tokenize
        from typing_extensions import TypedDict
        class Verdict(TypedDict):
            score: int
        def evaluate(output) -> Verdict:
            return Verdict(score=len(list(tokenize.generate_tokens(io.StringIO(output).readline))))
    """
    assert await call(code, "a + b\n") == (Result(5),)
