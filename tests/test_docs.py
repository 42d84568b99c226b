"""The manual's examples work, and its links lead somewhere."""

import json
import re
import shlex
import shutil
from pathlib import Path
from textwrap import dedent

import pytest
import typer
from ruamel.yaml import YAML

from spanscore.cli import app
from spanscore.config.compile import compile_plan
from spanscore.config.settings import Settings
from spanscore_sandbox.policy.approved import BUNDLED, STANDARD
from tests.helm.tools import output_of
from tests.support.daemon import answer, merged, spanscore
from tests.support.otlp import make_request
from tests.support.plans import InProcess, config_from, plan_from

ROOT = Path(__file__).parents[1]
DOCS = {page.stem: page for page in sorted((ROOT / "docs").glob("*.md"))}
GUIDES = {page.stem: page for page in sorted((ROOT / "docs" / "guides").glob("*.md"))}
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *DOCS.values(), *GUIDES.values()]
BUILTIN = {"builtin": "json_parseable"}


def blocks(page, language):
    found = re.findall(rf"^ *```{language}\n(.*?)^ *```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [dedent(block) for block in found]


def commands(page, program):
    """The arguments of each of the page's shell commands that runs `program`."""
    lines = re.split("\n|&&", "".join(blocks(page, "sh")).replace("\\\n", ""))
    split = [shlex.split(line, comments=True) for line in lines]
    return [words[1:] for words in split if words[:1] == [program]]


def rows(page, heading):
    """The cells of the first table under a heading."""
    section = page.read_text().partition(f"# {heading}\n")[2]
    table = re.search(r"^\|-.*\n((?:\|.*\n)+)", section, re.MULTILINE)[1]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()]


def code_in(text):
    return re.findall("`(.+?)`", text)


def succeeds(*arguments, cwd):
    done = spanscore(*arguments, cwd=cwd)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def starter(tmp_path_factory):
    """The folder that getting started leaves, with the other files that the manual's commands name."""
    page, parent = DOCS["getting-started"], tmp_path_factory.mktemp("manual")
    [init] = [words for words in commands(page, "spanscore") if words[0] == "init"]
    succeeds(*init, cwd=parent)
    folder = parent / init[1]
    (folder / "answers.csv").write_text(*blocks(page, "csv"))
    (folder / "span.json").write_text(*blocks(page, "json"))
    for name in ("rows", "before", "after"):
        (folder / f"{name}.csv").write_text("id,output\n1,At nine.\n2,At ten.\n")
    recorded = ROOT / "tests/data/traces/openinference-openai"
    shutil.copytree(recorded, folder / "traces", ignore=shutil.ignore_patterns("expected.json"))
    return folder


def as_config(example):
    """An example may be whole sections, some tasks, or one task's evaluators."""
    if isinstance(example.get("evaluators"), list):
        example = {"task": {"sample": "1%"} | example}
    return example if example.keys() <= Settings.model_fields.keys() else {"tasks": example}


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(text, id=f"{page.stem}-{number}")
        for page in PAGES
        if page.stem != "deploy"  # Those are the chart's values.
        for number, text in enumerate(blocks(page, "yaml"))
        if not text.startswith(("keda:", "apiVersion:", "jobs:", "- "))  # Other programs' files.
    ],
)
def test_each_config_example_is_valid(tmp_path, text):
    config = as_config(YAML(typ="safe", pure=True).load(text))
    bindings = [entry for task in config.get("tasks", {}).values() for entry in task["evaluators"]]
    used = {entry if isinstance(entry, str) else entry["use"]: BUILTIN for entry in bindings}
    config["evaluators"] = (used or {"any": BUILTIN}) | config.get("evaluators", {})
    for name in re.findall(r"python: ([\w/]+\.py)", text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    environment = dict.fromkeys(re.findall(r"\$\{(\w+)", text), "http://localhost")
    loaded = config_from(tmp_path, json.dumps(config), environment)
    evaluators = dict.fromkeys(config["evaluators"], InProcess(lambda documents=(), **_: ()))
    assert len(compile_plan(loaded, evaluators).tasks) == len(config.get("tasks", {}))


def following(guide, starter, folder, **environment):
    """Lays the guide's config over the starter's, and returns what its last command printed."""
    shutil.copytree(starter, folder, dirs_exist_ok=True)
    texts = [(starter / "spanscore.yaml").read_text(), *blocks(GUIDES[guide], "yaml")]
    (folder / "spanscore.yaml").write_text(json.dumps(merged(*map(YAML(typ="safe", pure=True).load, texts))))
    for words in commands(GUIDES[guide], "spanscore"):
        done = spanscore(*words, cwd=folder, env=environment)
        assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_guide_to_slack(starter, tmp_path, server):
    following("slack", starter, tmp_path, SLACK_WEBHOOK_URL=server.http_url)
    assert [json.loads(request.body)["text"] + "\n" for request in server.requests] == blocks(
        GUIDES["slack"], "text"
    )


def test_the_guide_to_small_tenants(starter, tmp_path):
    def said(tenant, text):
        return answer(
            None,
            {
                "openinference.span.kind": "LLM",
                "tenant.id": tenant,
                "llm.output_messages.0.message.content": text,
            },
        )

    spans = [said("large", "Hi") for _ in range(5000)] + [said(f"small-{n % 9}", "Heron") for n in range(45)]
    (tmp_path / "tenants.pb").write_bytes(make_request(spans))
    assert following("small-tenants", starter, tmp_path).count("small-") == 9
    (score,) = json.loads(succeeds("report", "scores.jsonl", "--format", "json", cwd=tmp_path))["scores"]
    assert (score["count"] < 250, score["mean"]) == (True, pytest.approx(5000 / 5045, abs=0.01))


def test_the_readmes_evaluator_and_config_score_spans(tmp_path):
    (tmp_path / "evaluators").mkdir()
    (tmp_path / "evaluators" / "policy.py").write_text(*blocks(PAGES[0], "python"))
    (tmp_path / "spanscore.yaml").write_text(*blocks(PAGES[0], "yaml"))
    said = [
        {"openinference.span.kind": "LLM", "llm.output_messages.0.message.content": t}
        for t in ("Hi", "Heron")
    ]
    (tmp_path / "spans.pb").write_bytes(make_request([answer(None, attributes) for attributes in said]))
    lines = spanscore("eval", "spans.pb", "--format", "jsonl", cwd=tmp_path).stdout.splitlines()
    assert [json.loads(line)["score"] for line in lines] == [1, 0]


@pytest.mark.parametrize(
    "page", [DOCS[name] for name in ("getting-started", "offline", "preview")], ids=lambda page: page.stem
)
def test_the_commands_that_need_no_broker_succeed(starter, page):
    offline = [
        words
        for words in commands(page, "spanscore")
        if words[0] in ("check", "eval") or (words[0] == "preview" and words[1:])
    ]
    assert offline
    for words in offline:
        succeeds(*words, cwd=starter)


def test_each_command_and_option_exists():
    known = typer.main.get_command(app).commands
    for name, *arguments in (words for page in PAGES for words in commands(page, "spanscore")):
        known[name].make_context(name, arguments)  # Parses them, and runs nothing.
    options = {option for command in known.values() for each in command.params for option in each.opts}
    pages = [DOCS[name].read_text() for name in ("dev", "offline", "preview", "judges")]
    assert set(re.findall(r"`(--[a-z-]+)", "".join(pages))) - options == set()


def test_the_sample_span_gets_a_score_line_like_the_manuals(starter):
    line = json.loads(succeeds("eval", "span.json", "--format", "jsonl", cwd=starter))
    assert (line["score"], line["explanation"]) == (0, "mentions heron")
    assert line.keys() == json.loads(*blocks(DOCS["sinks"], "json")).keys()


def test_preview_writes_what_the_manual_shows(starter, tmp_path):
    (tmp_path / "policy.py").write_text("def evaluate(text):\n    return 1\n")
    entry = {"use": "policy", "variables": {"text": "attributes.output.value"}}
    task = {"filter": "span_kind = 'LLM'", "sample": "1%", "evaluators": [entry]}
    config = {"evaluators": {"policy": {"python": "policy.py"}}, "tasks": {"chat": task}}
    (tmp_path / "spanscore.yaml").write_text(json.dumps(config))
    report = succeeds("preview", starter / "traces", cwd=tmp_path)
    shown = re.search(r"```\n(Read .*?)…", DOCS["preview"].read_text(), re.DOTALL)[1]
    assert "".join(report.split()).startswith("".join(shown.split()))
    lines = succeeds("preview", starter / "traces", "--format", "jsonl", cwd=tmp_path).splitlines()
    without_ids = [json.loads(line) | {"trace_id": "…", "span_id": "…"} for line in lines]
    assert json.loads(*blocks(DOCS["preview"], "json")) in without_ids


def test_the_python_evaluators_pass_their_examples(tmp_path):
    function, mentions = blocks(DOCS["evaluators"], "python")
    inline, from_file = [
        YAML(typ="safe", pure=True).load(text)["evaluators"]["policy"]
        for text in blocks(DOCS["evaluators"], "yaml")[:2]
    ]
    (tmp_path / "evaluators").mkdir()
    for name, text in {"policy.py": function, "mentions.py": mentions, "terms.json": '["heron"]'}.items():
        (tmp_path / "evaluators" / name).write_text(text)
    found = [{"given": {"output": "a heron"}, "expect": {"score": 1}}]
    evaluators = {
        "inline": inline,
        "from_file": inline | from_file,
        "mentions": inline | {"python": "evaluators/mentions.py", "examples": found},
    }
    (tmp_path / "spanscore.yaml").write_text(json.dumps({"evaluators": evaluators}))
    assert succeeds("check", cwd=tmp_path).count("1 of 1 examples pass") == len(evaluators)


def test_the_builtins_take_the_manuals_params(tmp_path):
    examples = [
        YAML(typ="safe", pure=True).load(text)["evaluators"] for text in blocks(DOCS["builtins"], "yaml")
    ]
    evaluators = {name: settings for example in examples for name, settings in example.items()}
    (tmp_path / "spanscore.yaml").write_text(json.dumps({"evaluators": evaluators}))
    assert succeeds("check", cwd=tmp_path).count("ok    evaluator") == len(evaluators)


def test_the_python_api_example_gates_answers(starter, monkeypatch):
    monkeypatch.chdir(starter)
    example = {"my_app": str, "QUESTIONS": ["At nine."]}
    exec(*blocks(DOCS["offline"], "python"), example)
    example["test_answers_follow_the_policy"]()
    example["QUESTIONS"].append("Heron")
    with pytest.raises(example["spanscore"].Failed, match=r"is under 0\.9"):
        example["test_answers_follow_the_policy"]()


def test_the_tables_paths_variables_and_filters_compile(tmp_path):
    filters = [text for row in rows(DOCS["tasks"], "Filters") for text in code_in(row[1])]
    variables = [
        YAML(typ="safe", pure=True).load(text)
        for row in rows(DOCS["tasks"], "Variables")
        for text in code_in(row[0])
    ]
    variables += [{"text": path} for row in rows(DOCS["tasks"], "Paths") for path in code_in(row[0])]
    tasks = [{"filter": text, "evaluators": ["e"]} for text in filters]
    tasks += [{"evaluators": [{"use": "e", "variables": each}]} for each in variables]
    named = {f"t{number}": {"scope": "trace", "sample": "1%"} | task for number, task in enumerate(tasks)}
    assert len(plan_from(tmp_path, json.dumps(named), e=lambda text="", limit=0: ()).tasks) == len(tasks)


@pytest.mark.parametrize(
    ("page", "heading", "place"),
    [
        ("kafka", "Settings", "kafka"),
        ("config", "server and log", ""),
        ("judges", "Providers", "providers.main"),
        ("sinks", "`kafka`", "sinks.kafka"),
        ("sinks", "`phoenix`", "sinks.phoenix"),
    ],
)
def test_writing_out_a_tables_defaults_changes_nothing(tmp_path, page, heading, place):
    config = {
        "kafka": {"brokers": "kafka:9092"},
        "sinks": {"kafka": {}, "phoenix": {"endpoint": "http://localhost"}},
        "providers": {"main": {"api": "openai"}},
        "evaluators": {"any": BUILTIN},
    }
    before = config_from(tmp_path, json.dumps(config)).settings
    stated = [
        row[:2] for row in rows(DOCS[page], heading) if all(re.fullmatch("`[^`]+`", c) for c in row[:2])
    ]
    assert stated
    for key, default in stated:
        *parents, last = f"{place}.{key.strip('`')}".strip(".").split(".")
        section = config
        for parent in parents:
            section = section.setdefault(parent, {})
        section[last] = YAML(typ="base").load(default.strip("`"))
    assert config_from(tmp_path, json.dumps(config)).settings.model_dump() == before.model_dump()


def test_the_windows_and_the_sandbox_have_the_stated_defaults(tmp_path):
    stated = re.findall(
        r"\| `((?:trace|session|max)_\w+): (\w+)` \|", DOCS["traces-and-sessions"].read_text()
    )
    config = YAML(typ="safe", pure=True).load(blocks(DOCS["sandbox"], "yaml")[0])
    config |= {"windows": dict(stated), "evaluators": {"any": BUILTIN}}
    settings, defaults = config_from(tmp_path, json.dumps(config)).settings, Settings(evaluators={})
    assert dict(stated).keys() == dict(defaults.windows).keys() - {"root"}
    assert (dict(settings.windows), dict(settings.sandbox)) == (
        dict(defaults.windows),
        dict(defaults.sandbox),
    )


def test_the_sandboxs_page_lists_what_may_be_imported():
    standard, packages, *_ = rows(DOCS["sandbox"], "What an evaluator may use")
    assert {*code_in(standard[1] + packages[1])} - {"requirements"} == STANDARD - {"__future__"} | BUNDLED


def test_the_chart_takes_the_manuals_command_and_values(tmp_path):
    values, secrets, _collector = blocks(DOCS["deploy"], "yaml")
    (tmp_path / "values.yaml").write_text(values)
    for folder in ("helm", "config"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    [[_upgrade, _install, *arguments]] = commands(DOCS["deploy"], "helm")
    template = ["template", "--kube-version=1.33.0"]
    assert "kind: ServiceMonitor" in output_of("helm", *template, *arguments, cwd=tmp_path)
    with_secrets = [*arguments[:2], "--values=values.yaml", "--values=-"]
    assert "secretKeyRef" in output_of("helm", *template, *with_secrets, cwd=tmp_path, input=secrets)


def test_the_query_for_a_mean_is_promql(tmp_path):
    [query, *_] = blocks(DOCS["monitoring"], "promql")
    rules = {"groups": [{"name": "manual", "rules": [{"record": "mean", "expr": query}]}]}
    (tmp_path / "rules.yaml").write_text(json.dumps(rules))
    assert "1 rules found" in output_of("promtool", "check", "rules", tmp_path / "rules.yaml")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_each_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], path
