"""Renders the chart with real Helm."""

import json
from dataclasses import dataclass

from ruamel.yaml import YAML

from tests.helm.tools import REPOSITORY, output_of, run
from tests.support.daemon import merged

CHART = REPOSITORY / "helm" / "spanscore"
CONFIG = {
    "kafka": {"brokers": "kafka:9092"},
    "evaluators": {"json": {"builtin": "json_parseable"}},
    "tasks": {"all": {"sample": "10%", "evaluators": ["json"]}},
}
LEAST = {"image": {"repository": "example.com/spanscore"}, "config": json.dumps(CONFIG)}


@dataclass
class Release:
    objects: list

    def one(self, kind, name=None):
        [found] = [o for o in self.objects if o["kind"] == kind and name in (None, o["metadata"]["name"])]
        return found

    @property
    def template(self):
        return self.one("Deployment")["spec"]["template"]

    @property
    def container(self):
        [container] = self.template["spec"]["containers"]
        return container

    @property
    def env(self):
        return {each["name"]: each.get("value", each.get("valueFrom")) for each in self.container["env"]}


def config(**sections):
    return json.dumps(merged(CONFIG, sections))


def render(*flags, name="spanscore", **values):
    rendered = output_of("helm", *_template(name, flags), input=json.dumps(merged(LEAST, values)))
    return Release([each for each in YAML(typ="safe").load_all(rendered) if each])


def refusal(*flags, **values):
    done = run("helm", *_template("spanscore", flags), input=json.dumps(merged(LEAST, values)))
    assert done.returncode != 0, "the chart rendered"
    return done.stderr


def _template(name, flags):
    return ["template", name, CHART, "--namespace=prod", "--kube-version=1.33.0", "--values=-", *flags]
