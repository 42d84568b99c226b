"""Finding the entry point, binding params and translating results, without the sandbox around them."""

import builtins
import linecache
import re
import sys
from contextlib import suppress
from textwrap import dedent
from types import ModuleType

import pytest

from spanscore_sandbox.conventions import bind_evaluator, injected_globals, stand_in_module
from spanscore_sandbox.conventions.convention import CannotBind
from spanscore_sandbox.refusals import unreported

ARIZE = "from arize.experiments.evaluators.base import *\n"
MLFLOW = "from mlflow.genai.scorers import scorer, Scorer\n"
REWARD = "from reward_kit import *\n"


@pytest.fixture
def load(monkeypatch):
    unreported.clear()

    def importing(name, *rest):
        return stand_in_module(name) or __import__(name, *rest)

    def load(source, entry=None, convention=None, **params):
        module = ModuleType("sample")
        monkeypatch.setitem(sys.modules, "sample", module)
        vars(module)["__builtins__"] = vars(builtins) | injected_globals() | {"__import__": importing}
        monkeypatch.setitem(linecache.cache, "sample.py", (0, None, dedent(source).split("\n"), "sample.py"))
        exec(compile(dedent(source), "sample.py", "exec"), vars(module))
        return bind_evaluator(module, entry, convention, params)

    return load


def run(scorer, **arguments):
    result = scorer.call(arguments)
    return scorer.translate(result) if scorer.translate else result


def required(scorer):
    return {variable.name for variable in scorer.parameters if variable.required}


@pytest.mark.parametrize(
    "source",
    [
        "def anything(output): return 1",
        "def other(output): return 0\ndef evaluate(output): return 1",
        "def helper(text): return 1\ndef top(output): return helper(output)",
        "def top(output): return 1\ndef _unused(text): ...\ndef test_top(x): top(x)",
        "def handler(text): return 1\ndef evaluate(output): return handler(output)",
        "def top(output): return 1\nevaluate = top",
        "from json import loads\ndef top(output): return 1",
        "from functools import cache\n@cache\ndef top(output): return 1",
        "from functools import partial\nevaluate = partial(lambda n, output: n, 1)",
        "def evaluate(output, /): return 1",
        "from opik import track\n@track(name='a')\ndef top(output): return 1",
        "class Check:\n def evaluate(self, output): return 1",
        "class Check:\n def __call__(self, output): return 1\nevaluate = Check()",
    ],
)
def test_finds_the_entry_point(load, source):
    assert run(load(source), output="x") == 1


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        ("X = 1", {}, "the file has no evaluator"),
        ("def a(x): ...\ndef b(x): ...", {}, "any of a, b could be the evaluator; name one"),
        ("def evaluate(log): ...\ndef perform_eval(run): ...", {}, "set `convention:`"),
        ("def handler(ctx): ...", {}, "set `convention:` to braintrust or langfuse"),
        ("def a(x): ...", {"entry": "b"}, "the file has no `b`; it defines a"),
        ("X = 1", {"entry": "X"}, "name a function or a class"),
        ("def a(x): ...", {"convention": "weave"}, "write one of plain, arize"),
        ("def a(x): ...", {"terms": []}, "it has no param `terms`; it takes `x`"),
        (ARIZE + "class E(CodeEvaluator): ...", {}, "E has no method evaluate()"),
        (
            ARIZE + "class E(CodeEvaluator):\n def evaluate(self, **_): self.a",
            {"b": 1},
            "it has no param `b`",
        ),
        ("def a(output, terms=(), **kwargs): ...", {"term": []}, "it has no param `term`"),
        ("class E:\n def __init__(self, n): ...\n def evaluate(self, x): ...", {"m": 1}, "no param `m`"),
        (MLFLOW + "@scorer\ndef s(outputs, trace): ...", {}, "s takes `trace`, a live MLflow object"),
        (MLFLOW + "@scorer\ndef s(session=None): ...", {}, "s takes `session`"),
    ],
)
def test_says_what_to_change(load, source, settings, message):
    with pytest.raises(CannotBind, match=re.escape(message)):
        load(source, **settings)


def test_the_config_settles_a_doubt(load):
    source = "def evaluate(log): return log\ndef perform_eval(run): return {'score': 2}"
    assert run(load(source, convention="langsmith"), output="x") == [{"name": "score", "score": 2}]
    assert run(load(source, convention="plain"), log="x") == "x"
    assert run(load("def f(output): return True", convention="phoenix"), output="x") == {"label": "True"}


def test_params_are_bound_and_are_not_variables(load):
    scorer = load("def evaluate(limit, output=None, tone=None, **rest): return limit, rest", limit=3, extra=4)
    assert [(p.name, p.required) for p in scorer.parameters] == [("output", True), ("tone", False)]
    assert scorer.takes_any
    assert run(scorer, output="x") == (3, {"extra": 4})


def test_a_templates_argument_is_required_only_if_the_code_reads_it(load):
    template = "def handler(input, output, expected, metadata): return "
    assert required(load(template + "1")) == {"output"}
    assert required(load(template + "output == expected or metadata")) == {"output", "expected"}
    assert required(load(template + "[input for _ in output]")) == {"output", "input"}
    assert required(load("def perform_eval(run, example): return {}")) == {"output"}
    assert required(load("def perform_eval(run, example): return example")) == {"output", "reference"}


@pytest.mark.parametrize(
    ("source", "arguments", "expected"),
    [
        (
            "def f(run, example):\n"
            " return {'key': 'k', 'score': run.outputs['a'] == example.outputs['output']}",
            {"output": '{"a": "b"}', "reference": "b"},
            {"name": "k", "score": 1, "label": "true"},
        ),
        (
            "def f(outputs, reference_outputs):\n"
            " return {'results': [{'key': 'k', 'value': outputs['output']}]}",
            {"outputs": "x"},
            [{"name": "k", "label": "x"}],
        ),
        (
            "def evaluate(ctx):\n"
            " return {'scores': [Score(ctx.experiment.item_expected_output, 'a'), Score(None, 'b')]}",
            {"output": "x", "reference": 3},
            [{"name": "a", "score": 3}, {"name": "b", "error": "the score has no usable value"}],
        ),
        (
            MLFLOW
            + "class S(Scorer):\n n: int = 2\n def __call__(self, expectations): return expectations['a']",
            {"expectations": '{"a": "no"}'},
            {"score": 0, "label": "no"},
        ),
        (
            REWARD + "@reward_function(mode='batch')\n"
            "def f(rollouts_messages: list[list[Message]], **_):\n"
            " return [EvaluateResult(score=len(r[0].content)) for r in rollouts_messages]",
            {"messages": '[{"role": "user", "content": "abc"}]'},
            {"score": 3},
        ),
        (
            REWARD + "@reward_function\ndef f(messages, **_): return {'score': 0.0, 'error': 'no answer'}",
            {"messages": []},
            {"error": "no answer"},
        ),
        (
            "from opik.evaluation.metrics import *\nclass M(BaseMetric):\n"
            " def score(self, conversation, **_): return ScoreResult(self.name, 1, conversation[-1]['role'])",
            {"conversation": [{"input": "a", "output": "b"}]},
            {"name": "M", "score": 1, "explanation": "assistant"},
        ),
        (
            "def f(dataset_row): return 0.5, dataset_row['topic']",
            {"attributes": {"topic": "t"}},
            {"score": 0.5, "explanation": "t"},
        ),
        (
            "def f(outputs: dict): return {'key': 'k', 'score': len(outputs['output'])}",
            {"outputs": "abc"},
            {"name": "k", "score": 3},
        ),
        (
            "from langsmith.evaluation import *\nclass E(RunEvaluator):\n"
            " def evaluate_run(self, run, example=None): return EvaluationResult(key='k', score=1)",
            {"output": "x"},
            {"name": "k", "score": 1},
        ),
        (
            "from langfuse import Evaluation\ndef f(*, input, output, expected_output, metadata, **kwargs):\n"
            " return Evaluation(name='same', value=output == expected_output, comment='why')",
            {"output": "x", "expected_output": "x"},
            {"name": "same", "score": 1, "label": "true", "explanation": "why"},
        ),
        (
            ARIZE + "class E(CodeEvaluator):\n"
            " def evaluate(self, **k): return k['dataset_row']['output'], k.get('metadata', {})['a']",
            {"output": "x", "metadata": '{"a": "b"}'},
            {"label": "x", "explanation": "b"},
        ),
        (
            "def grade(sample, item): return {'result': 1, 'reason': 'why'}",
            {},
            {"score": 1, "explanation": "why"},
        ),
        (
            "def f(output):\n from langfuse import Evaluation\n return Evaluation(name='a', value=2)",
            {"output": "x"},
            {"name": "a", "score": 2},
        ),
        (
            "from phoenix.experiments.evaluators import create_evaluator\n"
            "@create_evaluator(name='a', kind='CODE')\ndef f(output): return True",
            {"output": "x"},
            {"score": 1, "label": "True"},
        ),
        (
            "import braintrust\ndef f(output): return 1\n"
            "braintrust.projects.create(name='p').scorers.create(name='s', handler=f)",
            {"output": "x"},
            1,
        ),
        ("from braintrust import *\ndef handler(output): return Score('a')", {"output": "x"}, None),
    ],
)
def test_less_common_forms(load, source, arguments, expected):
    assert run(load(source), **arguments) == expected


@pytest.mark.parametrize(
    "source",
    [
        "def evaluate(**kwargs): return kwargs.get('output', '') + kwargs.get('tone', '!')",
        "def evaluate(**given): return [given['output'] + given.pop('tone', '!') for _ in 'a'][0]",
        ARIZE + "class E(CodeEvaluator):\n"
        " def evaluate(self, **kwargs): return kwargs.get('output') + kwargs.get('tone', '!')",
        "from functools import partial\nevaluate = partial(lambda output, tone: output + tone, tone='!')",
        "def bare(f): return lambda *a, **k: f(*a, **k)\n"
        "@bare\n@bare\ndef evaluate(output, tone='!'): return output + tone",
    ],
)
def test_variables_are_found_behind_kwargs_a_partial_or_a_decorator(load, source):
    scorer = load(source)
    assert [(p.name, p.required) for p in scorer.parameters] == [("output", True), ("tone", False)]
    assert run(scorer, output="x") == "x!"


@pytest.mark.parametrize(
    ("annotation", "cell", "expected"),
    [
        ("list[str]", '["a, b", "c"]', ["a, b", "c"]),
        ("List[str]", """['a', "it's"]""", ["a", "it's"]),
        ("'Sequence[str] | None'", "['a' 'b'\n 'c']", ["a", "b", "c"]),
        ("Optional[list]", " [] ", []),
        ("list[str]", "[1] Paris is the capital", ["[1] Paris is the capital"]),
        ("list[str]", "One passage, with a comma", ["One passage, with a comma"]),
        ("list[float]", "[ 1.  -2.5]", [1, -2.5]),
        ("'list[OnlyForTypeCheckers]'", "[{'a': None}\n {'a': True}]", [{"a": None}, {"a": True}]),
        ("set[str]", "('a', 'a')", {"a"}),
        ("str | list[str]", '["a"]', ["a"]),
        ("str | list[str]", "[a]", "[a]"),
        ("str", '["a"]', '["a"]'),
        ("dict", "{'a': [1]}", {"a": [1]}),
        ("int", "3", 3),
        ("bool", "FALSE", False),
    ],
)
def test_text_is_read_as_the_annotation_says(load, annotation, cell, expected):
    scorer = load(f"from typing import *\ndef evaluate(cell: {annotation}): return cell")
    assert run(scorer, cell=cell) == expected
    assert scorer.revision == (annotation != "str")


@pytest.mark.parametrize("cell", ['["a", "b', "['a' ... 'z']", "[a, b]", "[" * 5000])
def test_a_list_that_cannot_be_read_is_refused_by_name(load, cell):
    with pytest.raises(ValueError, match="contexts must be a list"):
        run(load("def evaluate(contexts: list[str]): return len(contexts)"), contexts=cell)


USER, REPLY = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}
CALL = {"name": "find", "arguments": '{"q": 1}'}
OPIK = "from opik.evaluation.metrics import BaseMetric\nclass M(BaseMetric):\n "


@pytest.mark.parametrize(
    ("source", "arguments", "expected"),
    [
        ("def f(log): return log['messages']", {"messages": [USER, REPLY], "output": "Hello"}, [USER]),
        ("def f(log): return log['messages']", {"messages": [USER, REPLY], "input": "More?"}, [USER, REPLY]),
        ("def f(log): return log['expected_output']", {"reference": "r"}, "r"),
        (
            "def f(log): return log['tool_calls'][0]['tool_arguments']",
            {"tool_calls": [{"function": CALL}]},
            {"q": 1},
        ),
        (
            "def f(ctx): return ctx.observation.tool_calls[0].name",
            {"tool_calls": str([{"function": CALL}])},
            "find",
        ),
        (
            "def f(run, example): return run.outputs == example.outputs",
            {"output": '{"a":1}', "reference": "{'a': 1}"},
            True,
        ),
        (
            "KEY = 'error'\ndef f(run): return run.get(KEY)",
            {"status_code": "ERROR", "status_message": "down"},
            "down",
        ),
        ("def f(run): return run['total_tokens']", {"prompt_tokens": "2", "completion_tokens": "3"}, 5),
        (
            OPIK + "def score(self, output, **k): return [*k]",
            {"attributes": {"output": "x", "tone": 1}},
            ["tone"],
        ),
        (OPIK + "def score(self, context, **k): return context", {"context": "['a', 'b']"}, ["a", "b"]),
        (ARIZE + "class E(CodeEvaluator):\n def evaluate(self, **k): return dict(k)['output']", {}, "x"),
        (
            REWARD + "@reward_function\ndef f(**k): return [k[n] for n in 'ab']",
            {"attributes": {"a": 1, "b": 2}},
            [1, 2],
        ),
        (
            REWARD + "@reward_function\ndef f(**k): return k.get('gold-answer')",
            {"attributes": {"gold-answer": 1}},
            1,
        ),
        ("def get_assert(text, context): return context['vars']['topic']", {"topic": "mapped"}, "mapped"),
        ("def grade(sample, item): return item['answer']", {"attributes": {"item": '{"answer": 4}'}}, 4),
        ("def grade(sample, item): return sample['output_json']", {"output": "[1]"}, [1]),
        ("def grade(text): return 1\ndef top(output): return grade(output) + 1", {}, 2),
    ],
)
def test_it_gets_what_its_platform_would_pass(load, source, arguments, expected):
    scorer = load(source)
    given = {"output": "x"} | arguments
    taken = {variable.name for variable in scorer.parameters} | ({"topic"} if scorer.takes_any else set())
    assert scorer.call({name: value for name, value in given.items() if name in taken}) == expected


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("def perform_eval(run): return len(run.get('child_runs') or [])", "child_runs"),
        ("def get_assert(output, context): return not hasattr(context, 'trace')", "trace"),
        ("def f(log): return log['tool_calls'][0].get('response', {})", "response"),
        ("def f(ctx: 'EvaluatorContext'): return ctx.span_tree", "span_tree"),
    ],
)
def test_what_only_the_platform_has_is_refused_by_name(load, source, name):
    scorer = load(source)
    given = {"output": "x"} | ({"tool_calls": [CALL]} if "log" in source else {})
    with pytest.raises(PermissionError, match=f"would pass `{name}`"):
        scorer.call(given)


@pytest.mark.parametrize(
    ("body", "is_parsed"),
    [
        ("return cell.get('a'), cell", True),
        ("row = cell or {}\n return row['a'], cell", True),
        ("return isinstance(cell, dict), cell", True),
        ("return [key for key in cell], cell", True),
        ("return helper(cell), cell\ndef helper(cell): return cell.keys()", True),
        ("return len(cell), cell", False),
        ("return cell['a'] if isinstance(cell, dict) else cell.lower(), cell", False),
        ("import json\n return json.loads(cell)['a'], cell", False),
        ("row = cell\n row = eval(row)\n return row['a'], cell", False),
        ("import json\n return h(json.loads(cell[:])), cell\ndef h(cell): return cell['a']", False),
    ],
)
def test_text_is_parsed_only_for_code_that_uses_it_as_a_structure_alone(load, body, is_parsed):
    scorer = load(f"def evaluate(cell):\n {body}")
    assert run(scorer, cell='{"a": 1}')[1] == ({"a": 1} if is_parsed else '{"a": 1}')
    assert scorer.revision == is_parsed


def test_a_loop_over_the_output_or_over_annotated_text_is_one_over_characters(load):
    scorer = load("def f(output, expected, word: str): return [set(output), set(expected), set(word)]")
    assert run(scorer, output="[1]", expected="[1]", word="[1]") == [set("[1]")] * 3


RECORDED = '{"answer": "Paris", "sources": ["atlas"]}'


@pytest.mark.parametrize(
    ("source", "arguments", "expected"),
    [
        ("def f(run): return run.outputs.get('answer', '')", {"output": "Paris"}, "Paris"),
        (
            "def f(run): return run.outputs.get('reply') or run.outputs['output']",
            {"output": "Paris"},
            "Paris",
        ),
        ("def f(run): return run.outputs.get('error'), run.outputs['output']", {"output": "x"}, (None, "x")),
        (
            "def f(outputs, reference_outputs): return outputs == reference_outputs",
            {"outputs": "Paris", "reference_outputs": {"answer": "Paris"}},
            True,
        ),
        (
            "def f(run): return run.outputs.get('sources', [])",
            {"output": "Paris", "recorded_output": RECORDED},
            ["atlas"],
        ),
        (
            "def handler(output): return output['sources']",
            {"output": "Paris", "recorded_output": RECORDED},
            ["atlas"],
        ),
        (
            "def handler(output): return isinstance(output, dict)",
            {"output": "Rome", "recorded_output": RECORDED},
            False,
        ),
        (
            "def f(dataset_row): return dataset_row.get('tools', []), dataset_row['other']",
            {"output": "x", "attributes": {"tools": "['a']", "other": "['b']"}},
            (["a"], "['b']"),
        ),
        (
            "def f(dataset_item, task_outputs): return dataset_item['a'], task_outputs['output']",
            {"output": "x", "attributes": {"a": 1}},
            (1, "x"),
        ),
        ("def grade(sample, item): return item['response']", {"attributes": {"response": "x"}}, "x"),
        (
            "from dataclasses import dataclass\n@dataclass\nclass Answer:\n city: str\n"
            "from pydantic_evals.evaluators import EvaluatorContext\n"
            "def f(ctx: EvaluatorContext[str, Answer]): return ctx.output.city",
            {"output": '{"city": "Paris"}'},
            "Paris",
        ),
    ],
)
def test_it_finds_the_value_that_the_data_has(load, source, arguments, expected):
    scorer = load(source)
    assert arguments.keys() <= {variable.name for variable in scorer.parameters}
    assert scorer.call(arguments) == expected
    assert not unreported


@pytest.mark.parametrize(
    "body",
    [
        "len(run.outputs.get('summary', ''))",
        "run.outputs['answer'] if 'answer' in run.outputs else ''",
        "run.outputs['output'], len(run.outputs.get('tool_calls') or [])",
    ],
)
def test_text_is_never_scored_as_a_dict_that_lacks_the_key(load, body):
    with suppress(PermissionError):
        load(f"def f(run): return {body}").call({"output": "Paris"})
    assert re.match(r"it looks for the key '\w+' in output, which is plain text", str(unreported[0]))


def test_a_check_of_tool_calls_needs_no_text_but_needs_a_reply(load):
    scorer = load("def evaluate(log): return len(log['tool_calls'])")
    assert required(scorer) == set()
    assert [run(scorer, tool_calls=[CALL]), run(scorer, output="x"), run(scorer, input="x")] == [1, 0, None]


def test_only_those_whose_meaning_changed_have_a_new_version(load):
    changed = ["def f(log): ...", "def perform_eval(run): ...", REWARD + "@reward_function\ndef f(**_): ..."]
    same = ["def f(output: str, **k): ...", "def f(ctx): ...", "def handler(output, metadata): ..."]
    assert [load(source).revision for source in changed + same] == [1, 1, 1, 0, 0, 0]


def test_params_reach_a_class_that_reads_them_from_kwargs(load):
    source = """
        class Check:
            def __init__(self, **options): self.first = options.get("a", 0)
            def evaluate(self, output, **options): return self.first + options.get("b", 0)
    """
    assert run(load(source, a=1, b=2), output="x") == 3
