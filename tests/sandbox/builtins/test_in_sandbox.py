import pytest

from spanscore_sandbox.builtins import BUILTIN_REQUIREMENTS, builtin_names
from tests.support.evaluation import command, write_config

TOOL = {"span_kind": "TOOL", "name": "search", "tool_name": "search", "input": "{}"}
OFFERED = [{"name": "search", "parameters": {"required": ["query"]}}]

# Each built-in's params, then variables that score 1 and variables that score 0.
CASES = {
    "contains_all": ({"keywords": ["a", "b"]}, {"output": "ab"}, {"output": "a"}),
    "contains_any": ({"keywords": ["a", "b"]}, {"output": "a"}, {"output": "c"}),
    "exact_match": ({}, {"output": "a", "expected": "a"}, {"output": "a", "expected": "b"}),
    "json_parseable": ({}, {"output": "[]"}, {"output": "["}),
    "json_schema": (
        {
            "schema": {"items": {"$ref": "#/$defs/a"}, "$defs": {"a": {"pattern": "^a"}}},
            "check_formats": True,
        },
        {"output": '["ab"]'},
        {"output": '["ba"]'},
    ),
    "length": ({"max": 1}, {"output": "a"}, {"output": "ab"}),
    "no_pii": ({}, {"output": "10.0.0.1"}, {"output": [{"content": "203.0.113.7"}]}),
    "no_refusal": ({}, {"output": "Sure."}, {"output": "I can't help with that."}),
    "no_tool_loop": ({}, {"spans": [TOOL]}, {"spans": [TOOL] * 3}),
    "regex_match": ({"pattern": r"\w+@"}, {"output": "a@"}, {"output": "a" * 300_000}),
    "similarity": ({}, {"output": "a", "expected": "a"}, {"output": "a", "expected": "b"}),
    "tool_sequence": ({"expected": ["search"]}, {"spans": [TOOL]}, {"spans": []}),
    "valid_tool_call": (
        {},
        {"tool_calls": [{"name": "search", "arguments": {"query": "a"}}], "tools": OFFERED},
        {"tool_calls": [{"name": "search", "arguments": {}}], "tools": OFFERED},
    ),
    "within_budget": ({"max_steps": 1}, {"spans": [TOOL]}, {"spans": [TOOL] * 2}),
}


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("builtins")
    evaluators = {
        name: {
            "builtin": name,
            "params": params,
            "examples": [{"given": good, "expect": {"score": 1}}, {"given": bad, "expect": {"score": 0}}],
        }
        for name, (params, good, bad) in CASES.items()
    }
    write_config(folder, evaluators, used=["length"])
    return command(folder, "check", SPANSCORE_CACHE_DIR=folder / "empty")


@pytest.mark.parametrize("name", [name for name in builtin_names() if name not in BUILTIN_REQUIREMENTS])
def test_runs_in_the_sandbox_with_nothing_installed(name, checked):
    assert f"evaluator {name}: 2 of 2 examples pass" in checked.stdout, checked.stderr


def test_a_bad_param_is_a_config_error(tmp_path):
    write_config(tmp_path, {"short": {"builtin": "length", "params": {"max": "ten"}}})
    done = command(tmp_path, "check")
    assert done.returncode == 2
    assert "evaluators.short: params.max is 'ten'; write a number" in done.stderr


def test_a_param_may_come_from_a_file_beside_the_config(tmp_path):
    (tmp_path / "terms.txt").write_bytes(b"heron\r\nbasalt\r\n")
    terms = {
        "builtin": "contains_any",
        "params": {"keywords": {"file": "terms.txt"}},
        "examples": [{"given": {"output": "Basalt ships"}, "expect": {"score": 1}}],
    }
    write_config(tmp_path, {"terms": terms})
    done = command(tmp_path, "check")
    assert "evaluator terms: 1 of 1 examples pass" in done.stdout, done.stderr
