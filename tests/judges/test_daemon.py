import threading

import pytest

from tests.support.daemon import Project, answer
from tests.support.provider import GOOD, Answer, judge
from tests.support.wait import wait_until


@pytest.fixture
def project(tmp_path, apache_kafka, provider):
    with Project(tmp_path, apache_kafka) as made:
        made.configure(
            providers={"main": provider.settings(concurrency=8)},
            evaluators={"judged": judge(price={"input": 1000, "output": 5000})},
            tasks={"all": {"evaluators": ["length", "judged"]}},
        )
        yield made


def budget(project, **limits):
    project.configure(evaluators={"judged": {"judge": {"budget": limits}}})


def test_a_drain_waits_for_judgements_and_repeated_spans_are_paid_for_once(project, provider):
    spans = [answer(f"text {n}") for n in range(30)]
    sent = project.send(spans + spans[:10])
    project.drain()
    project.send(spans)
    daemon = project.drain()
    judged = [score for score in project.scores() if score["evaluator"] == "judged"]
    assert sorted(score["span_id"] for score in judged) == sorted(sent)
    assert judged[0]["usage"] == {"input_tokens": 100, "output_tokens": 20, "cost": 0.2}
    assert len(provider.calls) == 30
    assert "8675309" not in daemon.log_text()


def test_a_dead_provider_holds_back_neither_code_evaluators_nor_the_source(project, provider):
    provider.default = Answer(status=401)
    daemon = project.start()
    sent = project.send(100)
    project.wait_committed()
    assert project.scored_ids(evaluator="length") == sent
    wait_until(lambda: daemon.metric("provider_failing"))
    assert not project.scored_ids(evaluator="judged")
    provider.default = GOOD
    project.wait_scored(sent, evaluator="judged", score=1)
    wait_until(lambda: daemon.metric("judge_tokens_total") == 100 * 120)
    assert daemon.metric("judge_calls_total") == len(provider.calls) < 130
    assert daemon.metric("judge_cost_total") == pytest.approx(20)
    daemon.assert_funnels_add_up()


def test_jobs_that_wait_too_long_become_errors(project, provider):
    provider.default = Answer(status=503)
    project.configure(providers={"main": {"max_wait": "2s"}})
    sent = project.send(20)
    project.drain()
    error = {"type": "judge", "message": "gave up waiting for the provider: HTTP 503"}
    assert project.scored_ids(evaluator="judged", score=None, error=error) == sent


def test_after_kill_9_only_the_calls_in_flight_are_paid_again(project, provider):
    provider.script(*[GOOD] * 40)
    provider.default = Answer(GOOD.verdict, held_until=threading.Event())
    sent = project.send([answer(f"text {n}") for n in range(100)])
    daemon = project.start()
    wait_until(lambda: len(provider.calls) == 48 and len(project.scored_ids(evaluator="judged")) == 40)
    daemon.kill()
    provider.default = GOOD
    project.drain()
    assert project.scored_ids(evaluator="judged", score=1) == sent
    assert len(provider.calls) == 108


def test_sigterm_lets_calls_in_flight_finish_and_begins_no_more(project, provider):
    release = threading.Event()
    provider.default = Answer(GOOD.verdict, held_until=release)
    sent = project.send([answer(f"text {n}") for n in range(50)])
    daemon = project.start()
    wait_until(lambda: provider.in_flight == 8)
    daemon.process.terminate()
    wait_until(lambda: daemon.get("/readyz")[0] == 503)
    release.set()
    assert (daemon.process.wait(60), len(provider.calls)) == (0, 8)
    project.drain()
    assert (project.scored_ids(evaluator="judged"), len(provider.calls)) == (sent, 50)


def test_the_budget_holds_across_replicas_and_a_crash_loop(project, provider):
    budget(project, calls_per_day=60, pace=False)
    provider.script(Answer(status=500), Answer(status=429))
    first, second = project.start(), project.start()
    first.wait_ready()
    project.wait_scored(project.send(40), evaluator="judged")
    provider.default = Answer(GOOD.verdict, held_until=threading.Event())
    project.send(200)
    for daemon in (first, second):
        wait_until(lambda daemon=daemon: daemon.metric("provider_calls_in_flight") == 4)
    wait_until(lambda: provider.in_flight == 8)
    first.kill()
    second.kill()
    crashing = project.start()
    wait_until(lambda: len(provider.calls) == 58)
    crashing.kill()
    provider.default = GOOD
    last = project.start()
    wait_until(lambda: last.metric("skipped_total", reason="budget") >= 198)
    wait_until(lambda: len(provider.calls) >= 60)  # The skips can be counted before the last calls arrive.
    assert len(provider.calls) == last.metric("judge_budget_used", unit="calls") == 60


def test_a_paced_budget_lets_only_a_burst_go_at_once(project, provider):
    budget(project, calls_per_day=300)
    project.send(200)
    project.drain()
    rates = [score["sample_rate"] for score in project.scores() if score["evaluator"] == "judged"]
    assert 12 <= rates.count(1) <= len(rates) == len(provider.calls) <= 34


def test_a_gateways_record_of_a_judges_call_is_not_scored(project, provider):
    daemon = project.start()
    project.wait_scored(project.send(1), evaluator="judged")
    _, trace_id, parent_id, _ = provider.calls[0].headers["traceparent"].split("-")
    project.send([answer(trace_id=bytes.fromhex(trace_id), parent_id=bytes.fromhex(parent_id))])
    wait_until(lambda: daemon.metric("skipped_total", reason="own_call") == 2)
    assert len(provider.calls) == 1


def test_removing_a_judge_stops_its_spending(project, provider):
    release = threading.Event()
    provider.default = Answer(GOOD.verdict, held_until=release)
    daemon = project.start()
    project.send(100)
    wait_until(lambda: provider.in_flight == 8)
    project.wait_committed()
    project.configure(evaluators={"judged": None}, tasks={"all": {"evaluators": ["length"]}})
    wait_until(lambda: daemon.metric("reloads_total", outcome="succeeded"))
    release.set()
    wait_until(lambda: daemon.metric("skipped_total", reason="budget") == 92)
    assert len(provider.calls) == daemon.metric("judge_calls_total") == 8


def test_no_call_begins_while_paid_results_cannot_be_recorded(project, provider):
    release = threading.Event()
    provider.default = Answer(GOOD.verdict, held_until=release)
    sent = project.send([answer(f"text {n}") for n in range(100)])
    daemon = project.start()
    wait_until(lambda: provider.in_flight == 8 and daemon.metric("pending", evaluator="judged") == 100)
    project.broker.kill()
    try:
        release.set()
        wait_until(lambda: daemon.metric("judge_calls_total") >= 8 and not provider.in_flight)
        wait_until(lambda: "no broker answers" in daemon.get("/readyz")[1])
        daemon.kill()
    finally:
        project.broker.start()
    project.drain()
    assert (project.scored_ids(evaluator="judged"), len(provider.calls)) == (sent, 108)


def test_a_python_evaluators_budget_holds_across_a_restart_with_no_provider(tmp_path, apache_kafka):
    (tmp_path / "paid.py").write_text("def paid(output):\n    return 1.0\n")
    paid = {
        "python": "paid.py",
        "sandbox": {"isolation": "none"},
        "budget": {"calls_per_day": 25, "pace": False},
    }
    with Project(tmp_path, apache_kafka) as project:
        project.configure(evaluators={"paid": paid}, tasks={"all": {"evaluators": ["paid"]}})
        project.send(20)
        project.drain()
        project.send(20)
        daemon = project.start()
        wait_until(lambda: daemon.metric("skipped_total", reason="budget") == 15)
        assert daemon.metric("judge_budget_used", evaluator="paid") == 25
        wait_until(lambda: len(project.scored_ids(evaluator="paid")) == 25)
