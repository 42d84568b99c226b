import signal

import psutil
from confluent_kafka import Producer

from tests.support.daemon import answer
from tests.support.otlp import make_request
from tests.support.wait import wait_until

SLOW = "def evaluate(output):\n    return sum(range(30_000)) > 0\n"


def test_kill_9_loses_nothing(kafka_project):
    project = kafka_project
    project.evaluator("length", SLOW)
    project.configure(kafka={"buffer": "64KB"})
    daemon, sent = project.start(), set()
    for _ in range(4):
        sent |= project.send(1000)
    wait_until(project.scores)
    workers = psutil.Process(daemon.process.pid).children(recursive=True)
    daemon.kill()
    wait_until(lambda: all(not w.is_running() or w.status() == psutil.STATUS_ZOMBIE for w in workers))
    sent |= project.send(10)
    project.drain()
    assert project.scored_ids(score=1) == sent
    assert len({score["id"] for score in project.scores()}) == len(sent)


def test_replicas_that_join_and_leave_score_each_span_once(kafka_project):
    project = kafka_project
    project.evaluator("length", SLOW)
    first = project.start()
    sent = project.send(2000)
    second = project.start(ready=False)
    while second.get("/readyz")[0] != 200:
        sent |= project.send(100)
    sent |= project.send(1000)
    wait_until(lambda: second.metric("scored_total"))
    first.assert_funnels_add_up()
    assert first.stop() == 0
    sent |= project.send(200)
    project.wait_committed()
    assert sorted(score["span_id"] for score in project.scores()) == sorted(sent)


def test_a_frozen_replica_loses_its_partitions_and_then_rejoins(kafka_project):
    project = kafka_project
    frozen, other = project.start(), project.start()
    frozen.wait_ready()
    frozen.process.send_signal(signal.SIGSTOP)
    project.wait_scored(project.send(200))
    frozen.process.send_signal(signal.SIGCONT)
    assert other.stop() == 0
    project.wait_scored(project.send(200))
    project.wait_committed()


def test_a_lost_broker_shows_and_the_daemon_recovers_by_itself(kafka_project):
    project = kafka_project
    daemon, leaving = project.start(), project.start()
    sent = project.send(100)
    project.broker.kill()
    wait_until(lambda: "no broker answers" in daemon.get("/readyz")[1])
    assert (daemon.get("/readyz")[0], daemon.get("/healthz")[0], daemon.metric("kafka_up")) == (503, 200, 0)
    assert leaving.stop() == 0
    late = project.start(ready=False)
    assert late.get("/readyz")[0] == 503
    project.broker.start()
    sent |= project.send(100)
    project.wait_scored(sent, timeout=120)
    project.wait_committed()
    daemon.wait_ready()
    late.wait_ready()


def test_a_new_group_commits_its_start_at_once_and_reads_an_added_partition_from_its_start(kafka_project):
    project = kafka_project
    project.configure(kafka={"start": "latest"})
    project.send(40)
    daemon = project.start()
    assert project.committed() == project.broker.end_offsets(project.topic)
    daemon.kill()
    project.broker.add_partitions(project.topic, 5)
    sent = project.send(40) | project.send(10, partition=4)
    project.start()
    project.broker.add_partitions(project.topic, 6)
    sent |= project.send(10, partition=5)
    project.wait_committed()
    assert project.scored_ids() == sent


def test_a_topic_made_after_the_start_is_read_from_its_start(kafka_project):
    project = kafka_project
    project.topic += "-later"
    project.configure(kafka={"start": "latest", "topics": [project.topic]})
    daemon = project.start(ready=False)
    wait_until(lambda: "does not exist" in daemon.get("/readyz")[1])
    daemon.process.send_signal(signal.SIGSTOP)
    project.broker.create_topic(project.topic)
    sent = project.send(40)
    daemon.process.send_signal(signal.SIGCONT)
    project.wait_scored(sent)


def test_records_lost_to_retention_are_reported(kafka_project):
    project = kafka_project
    project.drain()
    project.send(30, per_record=1, partition=1)
    kept = project.send(5, per_record=1, partition=1)
    project.broker.delete_records(project.topic, 1, before=30)
    daemon = project.start()
    project.wait_committed()
    assert project.scored_ids() == kept
    assert (daemon.metric("lost_records_total"), daemon.logs("retention")[0]["lost"]) == (30, 30)


def test_aborted_transactions_are_not_scored_and_their_markers_do_not_hold_a_drain(kafka_project):
    project, kept = kafka_project, answer()
    producer = Producer(
        {"bootstrap.servers": project.broker.address, "transactional.id": project.group, "log_level": 0}
    )
    producer.init_transactions(60)
    for span, end in [(kept, producer.commit_transaction), (answer(), producer.abort_transaction)]:
        producer.begin_transaction()
        producer.produce(project.topic, make_request([span]), partition=0)
        producer.flush(60)
        end(60)
    project.drain()
    assert project.scored_ids() == {kept.span_id.hex()}


def test_an_input_that_hangs_an_evaluator_costs_that_call_alone_and_a_drain_empties_the_queue(kafka_project):
    project = kafka_project
    project.evaluator(
        "stuck", "def evaluate(output):\n    while output == 'hang':\n        pass\n    return 1\n"
    )
    project.configure(
        sandbox={"timeout": "1500ms"},
        evaluators={"stuck": {"python": "stuck.py"}},
        tasks={"stuck": {"sample": "100%", "evaluators": ["stuck"]}},
    )
    spans = [answer("fine" if number % 500 else "hang") for number in range(3000)]
    sent, hanging = project.send(spans), {span.span_id.hex() for span in spans[::500]}
    daemon = project.drain()
    assert project.scored_ids(task="all") == sent
    assert project.scored_ids(task="stuck", score=1) == sent - hanging
    assert [score["error"]["type"] for score in project.scores() if score["error"]] == ["timeout"] * 6
    assert [log["topic"] for log in daemon.logs("made an")] == [f"{project.group}.overflow.evaluator.stuck"]


def test_a_slow_evaluators_backlog_is_delivered_and_committed_as_it_goes(kafka_project):
    project = kafka_project
    project.evaluator("length", "import time\n\ndef evaluate(output):\n    time.sleep(0.2)\n    return 1\n")
    project.send([answer("a" * 4000) for _ in range(1000)], partition=0)
    project.start()
    wait_until(lambda: project.committed().get(0), timeout=60)
    assert len(project.scores()) < 500
