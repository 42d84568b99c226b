import json
import sys
from importlib import metadata
from pathlib import Path

import pytest
from uv import find_uv_bin

from spanscore.config.kafka import Kafka
from spanscore.config.settings import Settings
from spanscore.evaluators.sandbox.capacity import Capacity
from spanscore.runtime.reload import _RELOADED
from tests.helm.chart import CHART, config, refusal, render
from tests.helm.tools import REPOSITORY, output_of, run, unavailable
from tests.support.daemon import merged

EVERYTHING = Path(__file__).with_name("everything.yaml")
VALIDATOR = ["--script", Path(__file__).with_name("validate_objects.py")]
MB = 2**20


@pytest.fixture(scope="module")
def least():
    return render()


@pytest.fixture(scope="module")
def everything():
    return render("--values", EVERYTHING)


def test_it_passes_lint():
    output_of("helm", "lint", "--strict", "--kube-version=1.33.0", "--values", EVERYTHING, CHART)


def test_each_object_fits_its_schema(least, everything):
    uv, python = find_uv_bin(), f"--python={sys.executable}"
    if (installed := run(uv, "sync", python, *VALIDATOR)).returncode:
        unavailable(f"the schemas cannot be installed: {installed.stderr}")
    assert len({each["kind"] for each in everything.objects}) == 10
    output_of(uv, "run", python, *VALIDATOR, input=json.dumps(least.objects + everything.objects))
    for kind in ("Deployment", "ScaledObject"):
        wrong = merged(everything.one(kind), {"spec": {"misspelt": 1}})
        assert "misspelt" in run(uv, "run", python, *VALIDATOR, input=json.dumps([wrong])).stderr


def test_the_pod_meets_the_restricted_standard(everything):
    pod, container = everything.template["spec"], everything.container
    assert pod["securityContext"]["runAsNonRoot"]
    assert pod["securityContext"]["runAsUser"] > 0
    assert pod["securityContext"]["seccompProfile"] == {"type": "RuntimeDefault"}
    assert container["securityContext"] == {
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
    }
    assert not pod.keys() & {"hostNetwork", "hostPID", "hostIPC"}
    assert not any("hostPort" in port for port in container["ports"])
    allowed = {"name", "configMap", "secret", "emptyDir", "persistentVolumeClaim"}
    assert all(volume.keys() <= allowed for volume in pod["volumes"])
    assert (pod["automountServiceAccountToken"], pod["enableServiceLinks"]) == (False, False)


def test_the_image_is_this_version_unless_pinned(least):
    assert least.container["image"] == f"example.com/spanscore:{metadata.version('spanscore')}"
    digest = f"sha256:{'a' * 64}"
    assert render(image={"digest": digest}).container["image"] == f"example.com/spanscore@{digest}"


def test_new_tasks_and_files_leave_the_pods_alone(least):
    changed = config(evaluators={"new": {"python": "evaluators/new.py"}}, tasks={"all": {"sample": "50%"}})
    release = render(config=f"# A comment.\n{changed}", evaluatorFiles={"new.py": "pass"})
    assert release.template == least.template
    assert not any("subPath" in mount for mount in release.container["volumeMounts"])


@pytest.mark.parametrize("section", Settings.model_fields)
def test_pods_roll_for_just_the_sections_that_need_a_restart(least, section):
    rolled = render(config=config(**{section: {"changed": {"a": 1}}})).template != least.template
    assert rolled == (section not in _RELOADED)


def test_files_arrive_byte_for_byte(tmp_path):
    awkward = '\ufeff# {{ .Values }} {{ <no value> \\n \x7f\x85 é😀\r\n---\r\n\tx = "\ufffd"  \n\n\n'
    params = "{template: '{{ output }} <no value>', yes: no, id: 9007199254740993, r: 1.0, max: .inf}"
    texts = {"config": f"evaluators:\n  a: {{builtin: length, params: {params}}}\n", "a.py": awkward}
    for name, text in texts.items():
        (tmp_path / name).write_bytes(text.encode())
    release = render(f"--set-file=config={tmp_path}/config,evaluatorFiles.a\\.py={tmp_path}/a.py")
    assert release.one("ConfigMap", "spanscore")["data"] == {"spanscore.yaml": texts["config"]}
    assert release.one("ConfigMap", "spanscore-evaluators")["data"] == {"a.py": awkward}


def test_a_file_that_a_configmap_would_garble_is_refused(tmp_path):
    (tmp_path / "a.py").write_bytes("# é".encode("latin-1"))
    assert "a.py is not UTF-8" in refusal(f"--set-file=evaluatorFiles.a\\.py={tmp_path}/a.py")


def test_existing_configmaps_are_mounted_and_keep_their_group():
    release = render(config="", existingConfigMap="mine", existingEvaluatorsConfigMap="my-files")
    volumes = release.template["spec"]["volumes"]
    assert [each["configMap"] for each in volumes[:2]] == [{"name": "mine"}, {"name": "my-files"}]
    assert "ConfigMap" not in {each["kind"] for each in release.objects}
    assert "SPANSCORE_KAFKA__GROUP" not in release.env


def test_a_folder_is_mounted_where_its_evaluator_looks():
    toxic = {"python": "evaluators/toxic.py", "params": {"model": {"folder": "models/toxic"}}}
    values = {"config": config(evaluators={"toxic": toxic}), "evaluatorFiles": {"toxic.py": "pass"}}
    assert "reads the folder evaluators/models/toxic, which the pod would lack" in refusal(**values)

    claim = {"persistentVolumeClaim": {"claimName": "models"}}
    release = render(**values, folders={"evaluators/models": claim | {"subPath": "v1"}})

    (mount,) = [each for each in release.container["volumeMounts"] if "subPath" in each]
    assert (mount["mountPath"], mount["readOnly"]) == ("/etc/spanscore/evaluators/models", True)
    assert {"name": mount["name"]} | claim in release.template["spec"]["volumes"]


def test_each_release_has_its_own_group_unless_the_config_names_one():
    assert render(name="search").env["SPANSCORE_KAFKA__GROUP"] == "search-spanscore"
    assert "SPANSCORE_KAFKA__GROUP" not in render(config=config(kafka={"group": "mine"})).env


def test_the_grace_period_outlasts_the_drain(least):
    def grace(release):
        return release.template["spec"]["terminationGracePeriodSeconds"]

    assert grace(least) == Kafka(brokers="kafka").shutdown_timeout + 15
    assert grace(render(config=config(kafka={"shutdown_timeout": "1m 30.5s"}))) == 106


def test_the_least_memory_allowed_is_what_the_daemon_counts_on():
    two = config(sandbox={"workers": 2})
    assert [Capacity(2, limit * MB).workers(256 * MB) for limit in (991, 992)] == [1, 2]
    assert "need 992Mi" in refusal(config=two, resources={"limits": {"memory": "991Mi"}})
    render(config=two, resources={"limits": {"memory": "992Mi"}})
    render(config=two, resources={"limits": {"memory": 992 * MB}})


def secret_settings():
    sections = Settings.model_json_schema()["$defs"].values()
    fields = [field for section in sections for field in section.get("properties", {}).items()]
    return sorted({name for name, schema in fields if '"writeOnly"' in json.dumps(schema)})


@pytest.mark.parametrize("name", secret_settings())
def test_no_secret_of_the_config_reaches_a_configmap(name):
    def holding(text):
        return config(sinks={"any": {name: {"x-team": text} if name == "headers" else text}})

    said = refusal(config=holding("hunter2"))
    assert f"sinks.any.{name}" in said
    assert "hunter2" not in said
    render(config=holding("${SECRET}"))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"image": {"repository": ""}}, "image.repository is missing"),
        ({"replicas": 3}, "replicas"),
        ({"config": ""}, "exactly one of config and existingConfigMap"),
        ({"existingConfigMap": "mine"}, "exactly one of config and existingConfigMap"),
        ({"config": {"tasks": {}}}, "write `config: |`"),
        ({"config": "kafka: localhost"}, "kafka must hold keys"),
        ({"config": "tasks: ["}, "config is not valid YAML"),
        ({"config": config(sinks={"otlp": {"endpoint": "https://me:hunter2@a"}})}, "secret in a ConfigMap"),
        ({"config": config(kafka={"sasl": {"password": "${P:-hunter2}"}})}, "secret in a ConfigMap"),
        ({"config": config(sinks={"file": {"path": "scores.jsonl"}})}, "a pod cannot keep scores"),
        ({"config": config(evaluators={"a": {"python": "evaluators/a.py"}})}, r"evaluatorFiles.a\.py="),
        ({"config": config(sandbox={"memory": "2GB"})}, "need 2480Mi"),
        (
            {"config": config(evaluators={"a": {"builtin": "length", "sandbox": {"memory": "2GB"}}})},
            "of a need 2480Mi",
        ),
        ({"evaluatorFiles": {"a": {"py": "pass"}}}, "escape the dot"),
        ({"evaluatorFiles": {"lib/a.py": "pass"}}, "holds no folders"),
        ({"terminationGracePeriodSeconds": 20}, "a drain may take 25s"),
        ({"kafka": {"tls": {"existingSecret": "tls"}}}, "set kafka.tls.enabled"),
        ({"kafka": {"tls": {"enabled": True, "certKey": "tls.crt"}}}, "mutual TLS needs"),
        ({"kafka": {"sasl": {"mechanism": "PLAIN"}}}, "kafka.sasl.existingSecret"),
        ({"kafka": {"sasl": {"mechanism": "OAUTHBEARER", "existingSecret": "a"}}}, "tokenUrl"),
        ({"keda": {"enabled": True}, "config": config(kafka={"brokers": "${B}"})}, "set kafka.brokers"),
        ({"keda": {"enabled": True}, "config": config(kafka={"tls": True})}, "set kafka.tls"),
        ({"prometheusRule": {"enabled": True, "disabled": ["Lag"]}}, "no alert is named Lag"),
    ],
)
def test_a_mistake_is_named_at_install(values, message):
    assert message in refusal(**values)


def test_keda_watches_what_the_daemon_reads(everything):
    assert "replicas" not in everything.one("Deployment")["spec"]
    *triggers, by_age = [each["metadata"] for each in everything.one("ScaledObject")["spec"]["triggers"]]
    assert by_age["threshold"] == "60"
    assert by_age["query"] in (REPOSITORY / "docs" / "monitoring.md").read_text()
    assert ",".join(each["topic"] for each in triggers) == everything.env["SPANSCORE_KAFKA__TOPICS"]
    for trigger in triggers:
        assert trigger["bootstrapServers"] == everything.env["SPANSCORE_KAFKA__BROKERS"]
        assert trigger["consumerGroup"] == everything.env["SPANSCORE_KAFKA__GROUP"]
        assert (trigger["lagThreshold"], trigger["tls"], trigger["sasl"]) == (
            "10000000",
            "enable",
            "oauthbearer",
        )
    login = everything.one("TriggerAuthentication")["spec"]
    assert {each["parameter"] for each in login["secretTargetRef"]} == {
        "ca",
        "cert",
        "key",
        "username",
        "password",
    }
    assert [everything.env[each["name"]] for each in login["env"]] == [
        "https://login.example.com/token",
        "kafka",
    ]


def test_alerts_take_the_values_and_keep_their_templates(everything):
    groups = everything.one("PrometheusRule")["spec"]["groups"]
    alerts = {rule["alert"]: rule for group in groups for rule in group["rules"] if "alert" in rule}
    assert alerts["SpanscoreLagging"]["expr"].endswith("> 25000000\n")
    recorded = {rule.get("record"): rule["expr"] for group in groups for rule in group["rules"]}
    assert "* 0.25\n" in recorded["comparison:spanscore_mean:clear_worsening"]
    assert alerts["SpanscoreDown"]["labels"] == {"severity": "critical", "team": "ml"}
    assert alerts["Leak"]["annotations"] == {"summary": "{{ $labels.task }} leaked a name"}
    assert "SpanscoreRestartNeeded" not in alerts


def test_each_release_has_its_own_dashboard():
    def dashboard(name):
        data = render(name=name, dashboard={"enabled": True}).one("ConfigMap", f"{name}-dashboard")["data"]
        return json.loads(data[f"prod.{name}.json"])

    first, second = dashboard("spanscore-a"), dashboard("spanscore-b")
    assert first["panels"] == json.loads((CHART / "files" / "dashboard.json").read_text())["panels"]
    assert first["uid"] != second["uid"]
    chosen = {each["name"]: each.get("current", {}).get("value") for each in second["templating"]["list"]}
    assert (chosen["namespace"], chosen["job"]) == ("prod", "spanscore-b")
