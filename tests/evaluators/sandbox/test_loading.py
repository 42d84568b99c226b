"""Files, folders and params, and what is refused before any call."""

from dataclasses import replace

import pytest

from spanscore.tasks.evaluator import CannotLoad, Parameter
from spanscore_sandbox.results import Result

pytestmark = pytest.mark.asyncio(loop_scope="module")

ONE = "def evaluate(output): return 1"


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("import os", "importing os is not allowed"),
        ("from subprocess import run", "importing subprocess is not allowed"),
        ("import urllib.request", "importing urllib.request is not allowed"),
        ("import numpy.ctypeslib", "importing numpy.ctypeslib is not allowed"),
        ("import importlib", "importing importlib is not allowed"),
        ("import sys", "move it under `if __name__"),
        ("from pathlib import Path", "pass a file as `params: {NAME: {file: PATH}}`"),
        ("import inspect", "not among the approved modules"),
        ("import yaml", "list its package in `requirements`"),
        ("__import__('os')", "__import__ is not allowed"),
        ("open('notes.txt')", "open is not allowed"),
        ("eval(output)", "eval is not allowed"),
        ("().__class__.__base__", "the attribute __base__ is not allowed"),
        ("(x for x in ()).gi_frame", "the attribute gi_frame is not allowed"),
        ("'{0.__globals__}'.format(evaluate)", "the attribute __globals__ is not allowed"),
        ("return return", "SyntaxError"),
        ("nonlocal missing", "SyntaxError: no binding for nonlocal"),
    ],
)
async def test_a_refusal_at_load_names_the_file_the_line_and_the_thing(sandbox, source, line, named):
    written = source(f"def evaluate(output):\n    {line}\n")
    with pytest.raises(CannotLoad) as refusal:
        await sandbox.load(written)
    assert str(refusal.value).startswith(f"{written.path}:2: ")
    assert named in str(refusal.value)


@pytest.mark.parametrize(
    ("expression", "named"),
    [
        ("re.enum.sys", "enum.sys is not allowed"),
        ("random._inst", "the attribute _inst is not allowed"),
        ("re.compile('a').scanner.__dict__", "the attribute __dict__ is not allowed"),
        ("vars(re)", "the attribute __dict__ is not allowed"),
        ("getattr(evaluate, '__glo' + 'bals__', None)", "the attribute __globals__ is not allowed"),
        ("operator.attrgetter('__code__')", "the attribute __code__ is not allowed"),
        ("('{0.__glo' + 'bals__}').format(evaluate)", "the attribute __globals__ is not allowed"),
        ("setattr(re, 'search', None)", "changing re.search is not allowed"),
    ],
)
async def test_a_refusal_in_a_call_fails_it_even_if_caught(call, expression, named):
    code = f"""
        import operator, random, re
        def evaluate(output):
            try:
                {expression}
            except BaseException:
                return 0
    """
    (result,) = await call(code)
    assert (result.score, result.error.type) == (None, "refused")
    assert result.error.message.startswith(f"scorer.py:4: {named}")


async def test_all_the_problems_of_all_the_files_come_at_once(sandbox, source):
    code = """
        import os, helper
        def evaluate(output):
            match output:
                case object(__globals__=names): ...
    """
    with pytest.raises(CannotLoad) as refusal:
        await sandbox.load(source(code, {"helper.py": "x = 1\nimport socket"}))
    places = [line.split(": ")[0].rpartition("/")[2] for line in str(refusal.value).splitlines()]
    assert places == ["scorer.py:1", "scorer.py:4", "helper.py:2"]


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("x = 1\ny = x / 0", r"scorer.py:2: ZeroDivisionError"),
        ("raise KeyError('OPENAI_API_KEY')", r"needs `sandbox: {isolation: none}`"),
        ("raise SystemExit(3)", r"scorer.py:1: SystemExit: 3"),
        ("x = bytearray(2**30)", r"scorer.py:1: out of memory"),
        ("from .. import secrets", r"scorer.py:1: ImportError"),
        ("from .absent import x", r"scorer.py:1: there is no absent in the evaluator's folder"),
        ("from opik.evaluation.metrics import Hallucination", r"only the scoring classes of opik"),
        ("import nltk\nnltk.download('words')", r"scorer.py:2: .* add words to `nltk_data`"),
        ("x = 1", r"scorer.py: the file has no evaluator"),
        ("x = " + "-" * 100_000 + "1", r"nested too deeply"),
        ("#" * 2**21, r"over 1 MB"),
        (b"x = 1\n\n# caf\xe9", r"save it as UTF-8"),
        (ONE.encode("utf-16"), r"save it as UTF-8"),
        (ONE.encode("utf-16-le"), r"save it as UTF-8"),
    ],
    ids=lambda value: ascii(value[:24]),
)
async def test_a_file_that_cannot_run_says_why(sandbox, source, code, said):
    with pytest.raises(CannotLoad, match=said):
        await sandbox.load(source(code))


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: f"# -*- coding: latin-1 -*-\n{text}".encode("latin-1"),
    ],
)
async def test_source_is_decoded_as_cpython_does(call, saved):
    assert await call(saved('def evaluate(output):\n    return """é\n"""\n')) == (Result(label="é\n"),)


async def test_sibling_modules_and_packages(call):
    code = """
        import json, words
        import rules.length
        from rules import tone
        from .words import _count
        from loose.part import BONUS
        def evaluate(output):
            same = words._count is _count
            return json.dumps([same, rules.length.check(output), tone.NAME, rules.TOP, BONUS])
    """
    files = {
        "words.py": "def _count(text): return len(text.split())",
        "rules/__init__.py": "from .tone import NAME as TOP",
        "rules/length.py": "from words import _count\ndef check(text): return _count(text)",
        "rules/tone.py": "NAME = 'tone'",
        "loose/part.py": "BONUS = 5",
        "json.py": "import os  # Another evaluator, which must not stand in for the library.",
    }
    assert await call(code, "a b", files=files) == (Result(label='[true, 2, "tone", "tone", 5]'),)


async def test_data_files_come_through_params(call):
    code = "def evaluate(output, terms, weights, limits): return ascii([terms, weights, limits])"
    files = {
        "terms.txt": b"\xef\xbb\xbfa\r\nb\r\n\r\n",
        "data/weights.json": '{"a": 2}',
        "limits.yaml": "- 3",
    }
    params = {name.split("/")[-1].split(".")[0]: {"file": name} for name in files}
    assert await call(code, files=files, params=params) == (Result(label="['a\\nb', {'a': 2}, [3]]"),)


@pytest.mark.parametrize(
    ("files", "said"),
    [({}, "cannot be read"), ({"a.json": ""}, "the file is empty"), ({"a.json": "{"}, "cannot be parsed")],
)
async def test_a_bad_data_file_is_named(sandbox, source, files, said):
    with pytest.raises(CannotLoad, match=f"a.json: {said}"):
        await sandbox.load(source("def evaluate(output, a): ...", files, params={"a": {"file": "a.json"}}))


async def test_no_call_can_change_the_params(sandbox, source):
    code = """
        import copy
        def evaluate(output, rules):
            changed = rules if output == "original" else copy.deepcopy(rules)
            changed["terms"].append("x")
            return len(changed["terms"])
    """
    evaluator = await sandbox.load(source(code, params={"rules": {"terms": ["a"]}}))
    (original,), copied = (await evaluator.evaluate([{"output": "original"}, {"output": "copy"}])).outcomes
    assert "params are read-only" in original.error.message
    assert copied == (Result(2),)


async def test_the_signature(sandbox, source):
    code = "def evaluate(output, terms, expected=None, **more): return 'pass'"
    signature = (await sandbox.load(source(code, params={"terms": {"kinds": ["heron"]}}))).signature
    assert signature.parameters == (Parameter("output", True), Parameter("expected", False))
    assert signature.takes_any
    assert {"pass", "heron"} <= signature.literals


async def test_the_digest_follows_the_code_and_params_but_not_the_place(sandbox, source):
    async def digest(helper="A = 1", name="scorer.py", **params):
        code = "import helper\ndef evaluate(output, **params): return 1\n"
        written = source(
            code, {"helper.py": helper, name: code.replace("\n", "\r\n").encode()}, params=params
        )
        return (await sandbox.load(replace(written, path=written.path.with_name(name)))).signature.digest

    assert await digest(a=1, b=2) == await digest(name="renamed.py", b=2, a=1)
    assert len({await digest(), await digest(helper="A = 2"), await digest(a=1), await digest(a=2)}) == 4


async def test_a_loaded_evaluator_never_reads_its_file_again(sandbox, source):
    written = source("def evaluate(output): return bytearray(2**30) if output else 1")
    old = await sandbox.load(written)
    written.path.write_text("def evaluate(output): return 2")
    new = await sandbox.load(written)
    lose_the_worker, ordinary = {"output": "x"}, {"output": ""}
    assert (await old.evaluate([lose_the_worker, ordinary])).outcomes[1] == (Result(1),)
    assert (await new.evaluate([ordinary])).outcomes == [(Result(2),)]
