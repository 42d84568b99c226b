import codecs
import json
from pathlib import Path

import jsonschema
import pytest

from spanscore.config.load import load_config
from spanscore.config.problems import BadConfig
from spanscore.config.schema import editor_schema
from tests.support.plans import config_from, plan_from

BASE = """\
evaluators:
  valid: {builtin: json_parseable}
tasks:
  support-policy:
    sample: 10%
    evaluators: [valid]
"""


def problems(folder, text, **options):
    with pytest.raises(BadConfig) as refused:
        config_from(folder, text, **options)
    return str(refused.value).replace(f"{folder}/", "").splitlines()


def changed(old, new):
    return BASE.replace(old, new)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (changed("10%", "0.1"), ":5: tasks.support-policy.sample is 0.1; write 10% or 0.1%"),
        (changed("10%", "50"), ":5: tasks.support-policy.sample is 50; write 50%"),
        (changed("10%", "120%"), ":5: tasks.support-policy.sample is 120%; write at most 100%"),
        (changed("    sample: 10%\n", ""), ":4: tasks.support-policy.sample is missing; add `sample: 10%`"),
        (BASE + "    sample: 5%\n", ":7: tasks.support-policy.sample is repeated from line 5; keep one"),
        (BASE + "    filtr: x\n", ":7: tasks.support-policy.filtr is not a setting; did you mean filter?"),
        (
            BASE + "    scope: spans\n",
            ":7: tasks.support-policy.scope is spans; write span, trace or session",
        ),
        (BASE + "    filter: name = chat\n", ":7: tasks.support-policy.filter is name = chat; text goes in"),
        (
            BASE + "    group_by: output\n",
            ":7: tasks.support-policy.group_by is output; its values would show",
        ),
        (
            changed("[valid]", "[vaild]"),
            "evaluators[0] is vaild; no evaluator has that name; did you mean valid?",
        ),
        (changed("[valid]", "[no_pii]"), "add `no_pii: {builtin: no_pii}` under evaluators"),
        (
            changed("[valid]", "[valid, valid]"),
            ":6: tasks.support-policy.evaluators: 2 evaluators are named valid",
        ),
        (changed("[valid]", "[]"), ":6: tasks.support-policy.evaluators: it must not be empty"),
        (changed("[valid]", "[{use: valid, variabels: {}}]"), "did you mean variables?"),
        (
            changed("[valid]", "[{use: valid, variables: {output: ouput}}]"),
            "variables.output is ouput; ouput is",
        ),
        (changed("[valid]", "[{use: valid, variables: {output: 3}}]"), "or {value: V} for a constant"),
        (
            changed("json_parseable", "json_parsable"),
            ":2: evaluators.valid.builtin is json_parsable; there is no",
        ),
        (
            changed("builtin: json_parseable", "python: gone.py"),
            ":2: evaluators.valid.python is gone.py; there is",
        ),
        (changed("builtin: json_parseable", "params: {}"), ":2: evaluators.valid: write exactly one of"),
        (BASE + "sandbox: {timeout: 5}", ":7: sandbox.timeout is 5; write a duration with its unit"),
        (BASE + "sandbox: {memory: 256}", ":7: sandbox.memory is 256; write a size"),
        (BASE + "kafka: {brokers: 'http://k:9092'}", ":7: kafka.brokers is http://k:9092; write HOST:PORT"),
        (BASE + "kafka: {brokers: '${BROKERS}'}", ":7: kafka.brokers needs the environment variable BROKERS"),
        (BASE + "server: {listen: 9464}", ':7: server.listen is 9464; write "HOST:PORT"'),
        (BASE + "sink: {}", ":7: sink is not a setting; did you mean sinks?"),
        (BASE + "\tkafka: {}", ":7: not valid YAML"),
        (changed("10%", "!!python/name:os.system 10%"), ":5: tasks.support-policy.sample is 10%; quote it"),
        ("", ":1: holds no settings"),
        (
            changed("[valid]", "[{use: valid, variables: {output: messages[-1]}}]"),
            "quote a path with an index",
        ),
        (changed("[valid]", "[{use: valid, variables: {output: $.output}}]"), "without JSONPath's $"),
        (BASE + "kafka: {brokers: ${BROKERS}}", 'quote a variable, as in "${NAME}"'),
        ("```yaml\n" + BASE, "take out the ``` lines"),
        (changed("sample: ", "sample:\xa0"), "replace the no-break spaces"),
        (BASE + "---\nkafka: {}", "keep one document"),
        ("%YAML 1.3\n---\n" + BASE, "check its %YAML line"),
        (
            changed("_parseable", "_parseable, params: {text: Hi, you}"),
            "params has a key with no value at column 55",
        ),
        (
            changed("_parseable", "_parseable, buckets: [1, .inf]"),
            "buckets[1] is .inf; write a finite number",
        ),
        (
            changed("builtin: json_parseable", "python: " + "x" * 300),
            "it cannot be read (File name too long)",
        ),
        (changed("builtin: json_parseable", "python: ~no-such-user/e.py"), "there is no file"),
        (BASE + 'sinks: {file: {path: "a\\0"}}', "write a file's path"),
        (BASE + "sandbox: {memory: " + "9" * 400 + "GB}", "write a size"),
        (BASE + "kafka: {brokers: k, dead_letter_topic: otlp_spans}", "would go round for ever"),
        (BASE + "kafka: {brokers: k, session_timeout: 100d}", "write from 1s to 1h"),
        (BASE + "    group_by: attributes.output.value\n", "its values would show"),
        (BASE + "    group_by: messages[-1].content\n", "its values would show"),
        (BASE + "    filter: status_code != 'FAILED'\n", "is never 'FAILED'; choose from OK, ERROR, UNSET"),
        (
            BASE + "    filter: finish_reason IN ('max_tokens')\n",
            "is never 'max_tokens'; choose from stop, length",
        ),
        ("a: &a [*a]", "at most 200000 values, 64 deep"),
    ],
    ids=lambda value: value[-50:],
)
def test_a_mistake_gets_its_place_its_value_and_its_fix(tmp_path, text, message):
    (problem,) = problems(tmp_path, text)
    assert problem.startswith("spanscore.yaml:")
    assert message in problem


def test_all_problems_come_at_once(tmp_path):
    text = changed("10%", "1").replace("[valid]", "[nope]") + "    filter: name =\nsandbox: {timeot: 1s}\n"
    assert [problem.split(":")[1] for problem in problems(tmp_path, text)] == ["5", "6", "7", "8"]


@pytest.mark.parametrize(
    "setting",
    [
        "kafka: {brokers: k, sasl: {mechanism: PLAIN, username: u, password: 8675309}}",
        "kafka: {brokers: k, sasl: {mechanism: PLAIN, pasword: 8675309, username: u}}",
        "kafka: {brokers: 'user:8675309@k'}",
        "sinks: {otlp: {endpoint: 'ftp://user:8675309@host'}}",
        "sinks: {otlp: {headers: 'Bearer 8675309'}}",
        "sinks: {otlp: {headers: {a: 'Bearer 8675309}}}",
        "sandbox: {timeout: '${SECRET}'}",
        "kafka: {brokers: k, sasl: {mechanism: PLAIN, username: u, password: *8675309}}",
        "kafka: {brokers: k, sasl: {mechanism: PLAIN, username: u, password:8675309}}",
        "kafka: {brokers: k, sasl: {mechanism: PLAIN, username: u, password: a,8675309}}",
        "sinks: {otlp: {headers: {Authorization Bearer 8675309}}}",
        "sinks: {otlp: 'http://user:8675309@host'}",
        "providers: {main: sk-8675309}",
    ],
)
def test_a_problem_never_repeats_a_secret(tmp_path, setting):
    assert "8675309" not in "".join(problems(tmp_path, BASE + setting, environment={"SECRET": "8675309"}))


def test_the_environment_fills_in_and_overrides(tmp_path):
    environment = {
        "HOST": "kafka: #1",
        "SPANSCORE_KAFKA__BROKERS": "a:1, b:2",
        "SPANSCORE_KAFKA__TOPICS": '["x", "y"]',
        "SPANSCORE_TASKS__SUPPORT_POLICY__SAMPLE": "0.7%",
        "SPANSCORE_PAGE__PORT": "1234",
        "SPANSCORE_PORT": "tcp://set-by-kubernetes",
    }
    text = BASE + "kafka: {brokers: '${UNSET}', group: '${HOST}/${ABSENT:-fallback}/$${kept}'}"
    settings = config_from(tmp_path, text, environment).settings
    assert (settings.kafka.brokers, settings.kafka.topics) == (("a:1", "b:2"), ("x", "y"))
    assert settings.kafka.group == "kafka: #1/fallback/${kept}"
    assert (settings.tasks["support-policy"].sample, settings.page.port) == (0.007, 1234)


def test_an_unused_section_may_name_a_secret_that_is_not_set(tmp_path):
    config = config_from(tmp_path, BASE + "sinks: {otlp: {endpoint: '${OTLP}'}}", unused=["sinks"])
    assert config.settings.sinks.otlp is None


def test_an_emoji_as_json_escapes_it_is_one_character(tmp_path):
    text = json.dumps({"evaluators": {"e": {"builtin": "json_parseable", "params": {"👍": "👎"}}}})
    assert config_from(tmp_path, text).settings.evaluators["e"].params == {"👍": "👎"}


def test_a_name_is_found_however_its_accent_is_encoded(tmp_path):
    text = changed("valid:", "caf\xe9:").replace("[valid]", "[cafe\u0301]")
    assert config_from(tmp_path, text).settings.tasks["support-policy"].evaluators[0].use == "caf\xe9"


def test_a_key_with_a_colon_may_be_empty(tmp_path):
    text = "evaluators: {e: {builtin: json_parseable, params: {a: , b: &none '', c: *none, d: }}}"
    params = config_from(tmp_path, text).settings.evaluators["e"].params
    assert params == {"a": None, "b": "", "c": "", "d": None}


def test_yaml_means_what_it_looks_like(tmp_path):
    text = """
        evaluators:
          a: &shared {builtin: contains_any, params: {keywords: [no, on, 2027-01-02, 1:30]}}
          b: {<<: *shared, labels: [true]}
        sinks:
    """
    evaluator = config_from(tmp_path, text).settings.evaluators["b"]
    assert (evaluator.params["keywords"], evaluator.labels) == (["no", "on", "2027-01-02", "1:30"], ("true",))


@pytest.mark.parametrize(
    "saved", [codecs.BOM_UTF8 + BASE.encode(), BASE.replace("\n", "\r\n").encode(), BASE.encode("utf-16")]
)
def test_a_file_saved_on_windows_reads_the_same(tmp_path, saved):
    (tmp_path / "saved.yaml").write_bytes(saved)
    assert load_config(tmp_path / "saved.yaml").settings == config_from(tmp_path, BASE).settings


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (
            "evaluators: [{use: e, variables: {outpt: output}}]",
            "e takes no such variable; did you mean output?",
        ),
        ("evaluators: [{use: e, variables: {output: spans}}]", "spans needs a task with `scope: trace`"),
        ("evaluators: [e], filter: any(name = 'a')", "range over the spans"),
    ],
)
def test_a_task_that_cannot_work_is_refused(tmp_path, task, message):
    with pytest.raises(BadConfig) as refused:
        plan_from(tmp_path, f"t: {{sample: 1%, {task}}}", e=lambda output: ())
    assert message in str(refused.value)


def test_the_shipped_schema_is_current_and_catches_mistakes():
    schema = json.loads((Path(__file__).parents[2] / "config" / "spanscore.schema.json").read_text())
    assert schema == editor_schema(), "run `make schema`"
    config = {"evaluators": {"e": {"python": "e.py"}}, "tasks": {"t": {"sample": "1%", "evaluators": ["e"]}}}
    jsonschema.validate(
        config | {"page": {"port": "${PORT}"}, "kafka": {"brokers": "k", "tls": True}}, schema
    )
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(config | {"sandbox": {"timeot": "1s"}}, schema)
