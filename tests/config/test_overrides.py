import subprocess
import sys

import pytest

from spanscore.config.problems import BadConfig
from tests.support.plans import config_from

FILE = """\
kafka: {brokers: file, topics: [one, two]}
sinks: {otlp: {endpoint: "http://file", headers: {X-Key: file}}}
evaluators:
  valid: {builtin: json_parseable, params: {Limits: {404: file}}}
tasks:
  Support-Policy.v2: {sample: 10%, evaluators: [valid]}
"""
TASK = "TASKS__SUPPORT_POLICY_V2"


def settings_with(folder, variables, text=FILE):
    environment = {f"SPANSCORE_{name}": value for name, value in variables.items()}
    return config_from(folder, text, environment).settings


@pytest.mark.parametrize(
    ("variables", "old", "new"),
    [
        ({"KAFKA__BROKERS": "a:1, b:2"}, "brokers: file", "brokers: ['a:1', 'b:2']"),
        ({"KAFKA__BROKERS": "[::1]:9092"}, "brokers: file", "brokers: ['[::1]:9092']"),
        ({"KAFKA__TOPICS": '[ "x" ]'}, "[one, two]", "[x]"),
        ({"KAFKA__TOPICS": "2027"}, "[one, two]", "['2027']"),
        ({"kafka__Group": "null"}, "brokers:", "group: 'null', brokers:"),
        ({"KAFKA__GROUP": '["text"]'}, "brokers:", """group: '["text"]', brokers:"""),
        ({"KAFKA__TLS": "true"}, "brokers:", "tls: true, brokers:"),
        ({"PAGE__PORT": "1234"}, "tasks:", "page: {port: 1234}\ntasks:"),
        ({f"{TASK}__SAMPLE": "0.7%"}, "10%", "0.7%"),
        ({"TASKS__support-policy.v2__SAMPLE": "5%"}, "10%", "5%"),
        ({f"{TASK}__GROUP_BY": '["model", "name"]'}, "10%", "10%, group_by: [model, name]"),
        ({"SINKS__OTLP": '{"endpoint": "http://b"}'}, '"http://file", headers: {X-Key: file}', "http://b"),
        ({"SINKS__OTLP__HEADERS__X_KEY": '{"a": 1}'}, "X-Key: file", """X-Key: '{"a": 1}'"""),
        ({"EVALUATORS__VALID__BUCKETS": "[1, 2.5]"}, "params:", "buckets: [1, 2.5], params:"),
        ({"EVALUATORS__VALID__PARAMS__LIMITS__404": "007"}, "404: file", "404: '007'"),
        ({"EVALUATORS__VALID__PARAMS__LIMITS": '["A", 1]'}, "{404: file}", "[A, 1]"),
        ({"EVALUATORS__VALID__PARAMS__LIMITS": '{"A": {"B": 1}}'}, "{404: file}", "{A: {B: 1}}"),
        ({"EVALUATORS__VALID__PARAMS__LIMITS": "[123]"}, "{404: file}", "'[123]'"),
        ({"PORT": "tcp://kubernetes", "PAGE": "x", "KAFKA_SERVICE_HOST": "x"}, "", ""),
    ],
    ids=str,
)
def test_a_variable_means_the_same_as_an_edit_of_the_file(tmp_path, variables, old, new):
    assert settings_with(tmp_path, variables) == settings_with(tmp_path, {}, FILE.replace(old, new))


@pytest.mark.parametrize("order", [list, reversed])
@pytest.mark.parametrize("whole", ["true", '{"ca_file": "gone.pem"}'])
def test_a_setting_wins_over_a_variable_for_its_whole_section(tmp_path, certificates, order, whole):
    variables = [("KAFKA__tls", whole), ("KAFKA__TLS__CA_FILE", str(certificates.ca_file))]
    assert settings_with(tmp_path, dict(order(variables))).kafka.tls.ca_file == certificates.ca_file


def test_what_is_overridden_needs_none_of_its_own_variables(tmp_path):
    text = FILE.replace("[one, two]", "['${ONE}', '${TWO}']")
    assert settings_with(tmp_path, {"KAFKA__TOPICS": "x"}, text).kafka.topics == ("x",)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("SANDBOX__TIMOUT", "1s", "sandbox.timout is not a setting; did you mean timeout?"),
        ("KAFAK__BROKERS", "k", "kafak is not a setting; did you mean kafka?"),
        ("page__port", "8675309x", "page.port: write a whole number"),
        ("KAFKA__TOPICS", "fine,8675309!", "kafka.topics: a topic's name has only letters"),
        ("KAFKA__TOPICS", '["8675309"', "kafka.topics: a topic's name has only letters"),
        ("KAFKA__TOPICS", "[" * 100_000, "kafka.topics: a topic's name has only letters"),
        ("KAFKA__BROKERS", "", "kafka.brokers: it must not be empty"),
        ("SINKS__OTLP", '{"endpoint": "8675309"}', "sinks.otlp: write a URL"),
        (f"{TASK}__EVALUATORS__0__USE", "valid", "tasks.Support-Policy.v2.evaluators: write a list"),
    ],
    ids=lambda value: value[:30],
)
def test_a_problem_names_the_variable_and_not_its_value(tmp_path, name, value, message):
    with pytest.raises(BadConfig) as refused:
        settings_with(tmp_path, {name: value})
    [problem] = map(str, refused.value.problems)
    assert problem.startswith(f"SPANSCORE_{name}: {message}")
    assert "8675309" not in problem


def test_pydantic_settings_is_imported_only_for_an_override(tmp_path):
    (tmp_path / "c.yaml").write_text(FILE)
    program = """
import pathlib, sys
from spanscore.config.load import load_config
for environment in ({"SPANSCORE_CACHE_DIR": "x"}, {"SPANSCORE_LOG__LEVEL": "debug"}):
    load_config(pathlib.Path("c.yaml"), environment=environment)
    print("pydantic_settings" in sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert printed.split() == ["False", "True"]
