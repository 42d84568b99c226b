import pytest

from spanscore.config.load import load_config
from tests.support.daemon import spanscore


@pytest.fixture
def folder(tmp_path):
    assert spanscore("init", tmp_path).returncode == 0
    return tmp_path


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_the_starter_passes_check_from_any_folder(folder):
    result = spanscore("check", "-c", folder / "spanscore.yaml")
    assert (result.returncode, result.stderr) == (0, "")
    assert "2 of 2 examples pass" in result.stdout


def test_init_overwrites_nothing(folder):
    (folder / "spanscore.yaml").write_text("mine")
    (folder / "evaluators" / "policy.py").unlink()
    assert spanscore("init", cwd=folder).returncode == 0
    assert (folder / "spanscore.yaml").read_text() == "mine"
    assert (folder / "evaluators" / "policy.py").exists()


def test_a_missed_example_exits_1_and_prints_are_shown_as_text(folder):
    edit(folder / "spanscore.yaml", "score: 0,", "score: 0.5,")
    edit(folder / "evaluators" / "policy.py", "    found =", "    print('\\x1b[2Jlooking')\n    found =")
    result = spanscore("check", cwd=folder)
    assert result.returncode == 1
    assert "spanscore.yaml:20: evaluators.policy.examples[0]: expected score 0.5, got 0.0" in result.stderr
    assert r"\x1b[2Jlooking" in result.stdout


def test_a_refused_evaluator_exits_2_with_its_file_and_line(folder):
    edit(folder / "evaluators" / "policy.py", "\n\n\ndef", "\nimport socket\n\ndef")
    result = spanscore("check", cwd=folder)
    assert result.returncode == 2
    assert "policy.py:2" in result.stderr
    assert "socket" in result.stderr


def test_a_missing_config_exits_2_without_a_traceback(tmp_path):
    result = spanscore("run", cwd=tmp_path)
    fix = "name the config with -c, or write one with `spanscore init`"
    assert (result.returncode, result.stderr) == (2, f"spanscore.yaml: there is no such file; {fix}\n")


def test_a_built_ins_data_file_lies_beside_the_config(tmp_path):
    (tmp_path / "terms.txt").write_text("heron\nbasalt\n")
    (tmp_path / "spanscore.yaml").write_text(
        "evaluators: {terms: {builtin: contains_any, params: {keywords: {file: terms.txt}},"
        " examples: [{given: {output: basalt}, expect: {score: 1}}]}}"
    )
    assert "1 of 1 examples pass" in spanscore("check", "-c", tmp_path / "spanscore.yaml").stdout


def test_a_number_as_a_key_of_a_param_stays_a_number(tmp_path):
    (tmp_path / "weigh.py").write_text("def evaluate(status, weights):\n    return weights.get(status, 1)\n")
    (tmp_path / "spanscore.yaml").write_text("""
evaluators:
  weigh:
    python: weigh.py
    params: {weights: {404: 0.25, "500": 0.5, 3.1: 0, 3.10: 0.75, 007: 0, true: 0, other: 0}}
    examples:
      - {given: {status: 404}, expect: {score: 0.25}}
      - {given: {status: "500"}, expect: {score: 0.5}}
      - {given: {status: "3.10"}, expect: {score: 0.75}}
      - {given: {status: 7}, expect: {score: 1}}
  shape:
    builtin: json_schema
    params: {schema: {properties: {2024: {type: string}, size: {maximum: .inf}}}}
    examples: [{given: {output: '{"2024": 1}'}, expect: {score: 0}}]
""")
    override = {"SPANSCORE_EVALUATORS__WEIGH__PARAMS__WEIGHTS__OTHER": "1"}
    result = spanscore("check", cwd=tmp_path, env=override)
    assert result.returncode == 0, result.stderr
    assert "4 of 4 examples pass" in result.stdout


def test_each_project_gets_a_group_of_its_own(tmp_path):
    groups = set()
    for parent in "ab":
        spanscore("init", folder := tmp_path / parent / "My Scores")
        groups.add(load_config(folder / "spanscore.yaml").kafka().group)
    assert [group[:-4] for group in groups] == ["spanscore-my-scores-"] * 2
