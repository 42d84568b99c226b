import signal

from tests.support.daemon import answer
from tests.support.wait import wait_until


def wait_reloaded(daemon, times):
    wait_until(lambda: daemon.metric("reloads_total", outcome="succeeded") >= times)


def test_changes_under_traffic_lose_nothing_and_cause_no_rebalance(project):
    daemon = project.start()
    sent = project.send(100)
    project.wait_scored(sent)
    project.evaluator("length", "def evaluate(output):\n    return 42\n")
    while not daemon.metric("reloads_total", outcome="succeeded"):
        sent |= project.send(20)
    after = project.send(20)
    project.wait_committed()
    assert sorted(score["span_id"] for score in project.scores()) == sorted(sent | after)
    assert project.scored_ids(score=42) >= after
    assert len({(score["version"], score["score"]) for score in project.scores()}) == 2

    project.configure(tasks={"all": {"sample": "0%"}})
    wait_reloaded(daemon, 2)
    project.send(20)
    wait_until(lambda: daemon.metric("skipped_total", reason="not_sampled") == 20)
    assert daemon.metric("rebalances_total") == 1
    daemon.assert_funnels_add_up()


def test_a_span_that_is_sent_again_is_a_duplicate_only_until_the_tasks_change(project):
    daemon, span = project.start(), answer("hello")
    project.send([span, span])
    wait_until(lambda: daemon.metric("skipped_total", reason="duplicate") == 1)
    project.evaluator("length", "def evaluate(output):\n    return 42\n")
    wait_reloaded(daemon, 1)
    project.wait_scored(project.send([span]), score=42)
    assert sorted(score["score"] for score in project.scores()) == [5, 42]


def test_a_bad_change_leaves_the_old_plan_running(project):
    daemon = project.start()
    project.evaluator("length", "import os\n")
    wait_until(lambda: daemon.metric("reload_failed"))
    assert "length.py:1" in daemon.logs("refused")[0]["problems"][0]
    project.wait_scored(project.send(10), score=5)

    project.evaluator("length", "def evaluate(output):\n    return 1\n")
    wait_until(lambda: not daemon.metric("reload_failed"))
    project.wait_scored(project.send(10), score=1)


def test_a_file_that_the_config_named_too_early_is_picked_up_when_it_comes(project):
    daemon = project.start()
    project.configure(evaluators={"length": {"python": "more/later.py"}})
    wait_until(lambda: daemon.metric("reload_failed"))
    (project.folder / "more").mkdir()
    project.evaluator("more/later", "def evaluate(output):\n    return 7\n")
    wait_reloaded(daemon, 1)
    project.wait_scored(project.send(10), score=7)


def test_sighup_reloads_and_a_setting_that_needs_a_restart_is_named(project):
    daemon = project.start()
    daemon.process.send_signal(signal.SIGHUP)
    wait_reloaded(daemon, 1)
    project.configure(kafka={"group": "another"}, sandbox={"timeout": "1s"})
    wait_reloaded(daemon, 2)
    assert daemon.logs("restart")[0]["settings"] == ["kafka.group", "sandbox.timeout"]
    assert daemon.metric("restart_needed") == 2


def test_a_change_to_a_data_file_or_a_package_beside_the_evaluator_reloads(project):
    (project.folder / "helpers").mkdir()
    project.evaluator("helpers/numbers", "BASE = 1")
    project.evaluator(
        "length", "from helpers.numbers import BASE\n\ndef evaluate(output, extra):\n    return BASE + extra"
    )
    (project.folder / "extra.json").write_text("10")
    project.configure(evaluators={"length": {"params": {"extra": {"file": "extra.json"}}}})
    daemon = project.start()
    (project.folder / "extra.json").write_text("20")
    wait_reloaded(daemon, 1)
    project.evaluator("helpers/numbers", "BASE = 2")
    wait_reloaded(daemon, 2)
    project.wait_scored(project.send(1), score=22)
