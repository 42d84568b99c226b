"""Traces and sessions through the real daemon and Apache Kafka."""

import os
import time

import pytest
from confluent_kafka import Producer

from spanscore.tasks.sampling import Sampler
from tests.support.otlp import START_NS, key_values, make_request
from tests.support.otlp_server import OtlpServer, Reply
from tests.support.traces import (
    conversations,
    expected_labels,
    labels_by_trace,
    make_trace,
    with_window_tasks,
)
from tests.support.wait import wait_until


def scatter(project, traces):
    project.send([span for trace in traces for span in trace], per_record=1)


def turn(number, session, **options):
    return make_trace(f"{session}{number}", session=session, start_ns=START_NS + number * 10**9, **options)


def test_live_traces_and_sessions_close_while_most_partitions_stay_empty(project):
    with_window_tasks(project, "trace", "session", trace_quiet="500ms", trace_idle="1s", session_idle="2s")
    daemon = project.start()
    traces = [turn(2, "a"), turn(1, "a"), turn(1, "b"), make_trace(parent_id=os.urandom(8), flags=0x300)]
    project.send([span for trace in traces for span in trace * 2], partition=0)
    wait_until(lambda: len(conversations(project)) == 2)
    assert conversations(project) == ["a1 a2", "b1"]
    assert labels_by_trace(project) == expected_labels(traces)
    assert sorted(s["closed_by"] for s in project.scores() if s["scope"] == "trace") == [
        "idle",
        *["root"] * 3,
    ]

    project.send([traces[0][-1], *turn(3, "a")], partition=1)
    wait_until(lambda: len(conversations(project)) == 3)
    assert conversations(project) == ["a1 a2", "a3", "b1"]
    assert len({score["id"] for score in project.scores()}) == len(project.scores()) == 5 + 3
    assert daemon.metric("window_items_ignored_total", scope="trace", reason="late") == 1
    assert daemon.metric("window_items_ignored_total", scope="trace", reason="repeated") == 12
    daemon.assert_funnels_add_up()


def test_a_drain_closes_what_is_open_and_the_next_scores_only_what_is_new(project):
    with_window_tasks(project, "trace", "session")
    huge = make_trace("a3", "x" * 2_500_000, session="a", start_ns=START_NS + 3 * 10**9)
    first, rootless = [turn(1, "a"), turn(2, "a"), huge], make_trace()[:-1]
    project.topic = project.broker.create_topic(config={"max.message.bytes": "4000000"})
    project.configure(kafka={"topics": [project.config["kafka"]["topics"][0], project.topic]})
    scatter(project, [*first, rootless])
    project.drain()
    assert (labels_by_trace(project), conversations(project)) == (expected_labels(first), ["a1 a2 a3"])
    for role in ("traces", "sessions"):
        assert max(map(len, project.broker.read_all(f"{project.group}.{role}"))) < 1_000_000

    second = [turn(4, "a")]
    scatter(project, [*second, first[0]])
    project.drain()
    assert labels_by_trace(project) == expected_labels(first + second)
    assert (conversations(project), len(project.scores())) == (["a1 a2 a3", "a4"], 6)


def test_open_traces_hold_no_offset_back_and_outlive_a_replay_a_change_of_rules_and_a_snapshot(project):
    with_window_tasks(project, "trace", trace_quiet="500ms")
    daemon, internal = project.start(), f"{project.group}.traces"
    traces = [make_trace(children=3) for _ in range(40)]
    for trace in traces:
        trace[0].name = "x" * 100_000
    scatter(project, [trace[:-1] for trace in traces])
    wait_until(lambda: daemon.metric("windows_open") == 40)
    ends = project.broker.end_offsets(internal)
    wait_until(lambda: all(project.broker.committed(internal, internal)[p] >= ends[p] for p in ends))
    assert daemon.stop() == 0

    project.configure(windows={"trace_quiet": "600ms"})
    daemon, ends = project.start(), project.broker.end_offsets(internal)
    wait_until(lambda: all(project.broker.committed(internal, internal)[p] > ends[p] for p in ends))
    assert (daemon.metric("windows_open"), daemon.stop(), project.scores()) == (40, 0, [])
    assert sum(map(len, project.broker.read_all(f"{project.group}.window-state"))) > 4_000_000
    scatter(project, [trace[-1:] for trace in traces])
    project.drain()
    assert labels_by_trace(project) == expected_labels(traces)


def test_a_trace_that_began_under_a_smaller_sample_is_not_taken_for_whole(project):
    with_window_tasks(project, "trace", trace_quiet="500ms")
    project.configure(tasks={"trace": {"sample": "0%"}})
    daemon = project.start()
    call, step, root = make_trace(start_ns=time.time_ns())
    scatter(project, [[step]])
    wait_until(lambda: daemon.metric("window_spans_total", outcome="not_sampled") == 1)
    session = {"scope": "session", "sample": "100%", "evaluators": ["ids"]}
    project.configure(tasks={"trace": {"sample": "100%"}, "later": session})
    wait_until(lambda: daemon.metric("reloads_total", outcome="succeeded"))
    assert daemon.logs("restart")[0]["settings"] == ["tasks.later"]
    assert not [sample for sample in daemon.samples() if sample.labels.get("task") == "later"]

    root.end_time_unix_nano = time.time_ns()
    whole = make_trace(start_ns=time.time_ns())
    scatter(project, [[call, root], whole])
    wait_until(lambda: daemon.metric("scored_total") and daemon.metric("skipped_total", reason="incomplete"))
    assert labels_by_trace(project) == expected_labels([whole])


def test_a_span_task_makes_no_topic_and_a_trace_that_it_half_read_is_not_taken_for_whole(project):
    cut = make_trace(start_ns=time.time_ns())
    scatter(project, [cut[:-1]])
    project.drain()
    assert not project.broker.end_offsets(f"{project.group}.traces")

    with_window_tasks(project, "trace")
    project.configure(tasks={"trace": {"incomplete": "score"}})
    cut[-1].end_time_unix_nano = time.time_ns()
    whole = make_trace(start_ns=time.time_ns())
    scatter(project, [cut[-1:], whole])
    project.drain()
    found = {s["trace_id"]: s.get("incomplete", False) for s in project.scores() if s["scope"] == "trace"}
    assert found == {cut[0].trace_id.hex(): True, whole[0].trace_id.hex(): False}


def test_an_unknown_format_stops_the_daemon(project):
    with_window_tasks(project, "trace")
    project.drain()
    project.broker.produce(f"{project.group}.traces", [b"\x07later"], partition=2)
    daemon = project.start(ready=False)
    assert daemon.process.wait(60) == 1
    assert "traces[2] has format 7, and this version of spanscore reads format 1" in daemon.log_text()
    assert "Traceback" not in daemon.log_text()


def test_open_traces_that_retention_deleted_are_reported_and_their_rest_is_not_scored(project):
    with_window_tasks(project, "trace", trace_quiet="500ms")
    daemon, internal = project.start(), f"{project.group}.traces"
    call, step, root = make_trace(start_ns=time.time_ns())
    scatter(project, [[step]])
    wait_until(lambda: daemon.metric("windows_open"))
    assert daemon.stop() == 0
    for partition, offset in project.broker.committed(internal, internal).items():
        project.broker.delete_records(internal, partition, offset)
    root.end_time_unix_nano = time.time_ns()
    scatter(project, [[call, root]])
    daemon = project.start()
    wait_until(lambda: daemon.metric("skipped_total", reason="incomplete"))
    assert (daemon.metric("window_states_lost_total"), project.scores()) == (4, [])


def test_a_partition_that_runs_ahead_in_a_backlog_is_paused_instead_of_filling_the_assembler(project):
    with_window_tasks(project, "trace", trace_quiet="100ms", max_disk="64MB")
    project.configure(kafka={"buffer": "4MB"})  # So that a batch is small beside that limit, as by default.
    traces = [make_trace(answer="x" * 400_000, children=1) for _ in range(250)]
    producer, began = Producer({"bootstrap.servers": project.broker.address}), time.time_ns() // 10**6 - 10**6
    for _ in traces:
        producer.produce(
            project.topic, make_request(traces[0], scope="spanscore"), partition=0, timestamp=began
        )
    for number, trace in enumerate(traces):
        for partition, span in enumerate(trace):
            producer.produce(
                project.topic, make_request([span]), partition=partition, timestamp=began + number * 1000
            )
    assert producer.flush(60) == 0
    project.drain()
    assert labels_by_trace(project) == expected_labels(traces)


def test_sessions_are_sampled_by_their_id_and_an_added_source_partition_is_waited_for(project):
    with_window_tasks(project, "session", trace_quiet="2s", session_idle="1s")
    project.configure(tasks={"session": {"sample": "50%"}})
    daemon, names = project.start(), [f"s{number}-" for number in range(20)]
    project.broker.add_partitions(project.topic, 5)
    wait_until(lambda: daemon.metric("rebalances_total", stage="spans") == 2)
    scatter(project, [turn(number, name) for name in names for number in (1, 2)])
    expected = sorted(f"{name}1 {name}2" for name in names if Sampler(0.5).keeps(name.encode()))
    wait_until(lambda: len(conversations(project)) >= len(expected))
    assert 0 < daemon.metric("seen_total") == len(expected) < len(names)
    assert conversations(project) == expected


def test_a_turn_goes_to_the_sampled_session_that_its_root_names_though_a_child_named_another(project):
    with_window_tasks(project, "session")
    project.configure(tasks={"session": {"sample": "50%"}})
    by_fate = {Sampler(0.5).keeps(name.encode()): name for name in "abcdefgh"}
    trace = turn(1, by_fate[True])
    trace[0].attributes.extend(key_values({"session.id": by_fate[False]}))
    project.send([*trace, *turn(2, by_fate[False])], partition=0)
    project.drain()
    assert conversations(project) == [f"{by_fate[True]}1"]


@pytest.fixture
def backend():
    with OtlpServer() as server:
        yield server


def test_scores_of_windows_overflow_while_a_sink_is_down_and_none_is_lost(project, backend):
    backend.default, sinks = Reply(503), {"otlp": {"endpoint": backend.http_url}}
    with_window_tasks(project, "trace", "session", trace_quiet="200ms", session_idle="1s")
    project.configure(sinks=sinks, kafka={"buffer": "1MB"})
    daemon = project.start()
    traces = [make_trace(f"q{n}", "x" * 400_000, session=f"s{n}") for n in range(80)]
    scatter(project, traces)
    wait_until(lambda: daemon.metric("handed_on_total") == 160, 60)
    assert (daemon.metric("pending"), daemon.metric("scored_total")) == (0, 0)
    backend.default = Reply()
    wait_until(lambda: daemon.metric("scored_total") == 160, 60)
    assert labels_by_trace(project) == expected_labels(traces)
    daemon.assert_funnels_add_up()
