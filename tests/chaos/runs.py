"""Reads a backlog once in peace and then under each seed's faults, and compares the scores."""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tests.chaos import faults
from tests.chaos.cluster import open_cluster
from tests.chaos.tasks import HEALTHY, HOSTILE
from tests.support.daemon import COMMAND

_WINDOWS_END_SECONDS = 600


def undisturbed(folder, broker, backlog, *, suits_release=False):
    """The healthy tasks' scores."""
    began = time.monotonic()
    with open_cluster(folder, broker, backlog.topics, backlog.spans, suits_release=suits_release) as cluster:
        problems = _finish(cluster, backlog, disturb=lambda: None)
        expected = _healthy(cluster.receiver.scores)
        problems += _differences(cluster, backlog, expected)
    counts = Counter(task for task, *_ in expected)
    assert not problems, "\n".join(problems)
    assert set(counts) == set(HEALTHY) & set(cluster.project.config["tasks"]), (
        f"a task scored nothing: {counts}"
    )
    assert len({score[1] for score in expected}) == len(expected), "one id has two scores"
    errors = Counter((score[0], score[-1]) for score in expected if score[-1])
    assert errors.pop(("stalls", "timeout"), 0) <= counts["stalls"] / 100, "a hang cost other calls too"
    assert not errors, f"a healthy evaluator failed: {errors}"
    print(f"undisturbed: {backlog.spans:,} spans gave {dict(counts)} in {time.monotonic() - began:.0f} s")
    return expected


def disturbed(folder, broker, backlog, expected, seed, chosen=faults.EVERY, released=None):
    """What went wrong. With the `released` command, the replicas begin as that, and are upgraded."""
    began, topics, spans = time.monotonic(), backlog.topics, backlog.spans
    with open_cluster(
        folder, broker, topics, spans, released or COMMAND, suits_release=bool(released)
    ) as cluster:
        rng = random.Random(seed)
        problems = _finish(
            cluster, backlog, lambda: _disturb(cluster, faults.schedule(chosen, rng), rng, spans)
        )
        problems += _differences(cluster, backlog, expected)
        queues = [name.partition(".overflow.")[2] for name in cluster.queues()]
    paid = cluster.model.paid
    print(
        f"seed {seed}{' (an upgrade)' * bool(released)}: {'FAILED' if problems else 'passed'} "
        f"in {time.monotonic() - began:.0f} s; {cluster.receiver.repeats:,} scores repeated; "
        f"{paid.total() - len(paid)} of {len(paid)} judge calls paid twice; "
        f"peak {cluster.peak_megabytes:.0f} MB; "
        f"{sum(replica.silent_connections() for replica in cluster.replicas)} silent connections; "
        f"{sum(replica.scrapes for replica in cluster.replicas)} scrapes of the funnels; "
        f"overflowed: {', '.join(queues)}"
    )
    return problems


def _finish(cluster, backlog, disturb):
    try:
        disturb()
        cluster.wait_finished(backlog.ends_at + _WINDOWS_END_SECONDS)
        cluster.stop()
    except AssertionError as error:
        return [str(error), *cluster.problems()]
    return cluster.problems()


def _disturb(cluster, schedule, rng, spans):
    began = time.monotonic()

    def read():
        """What is read again after a fault counts again."""
        return sum(replica.metric("spans_total") for replica in cluster.replicas) / spans

    def strike(fault, victim, own_rng):
        state = (
            f"{time.monotonic() - began:5.1f} s, {read():4.0%} read, "
            f"{victim.name} has {victim.metric('pending')} pending and {victim.metric('windows_open')} open"
        )
        print(f"  {state}: {fault(cluster, victim, own_rng)}")
        if fault is faults.freeze:
            victim.taken = False

    with ThreadPoolExecutor(max_workers=16) as pool:
        strikes = []
        for share, fault in schedule:
            own_rng = random.Random(rng.random())
            cluster.wait("progress", lambda share=share: read() >= share)
            victim = cluster.wait("work in flight", partial(_busy, cluster, fault, rng.randrange(3)), 60)
            victim.taken = victim.taken or fault in faults.OF_A_REPLICA
            strikes.append(pool.submit(strike, fault, victim, own_rng))
        for struck in strikes:
            struck.result()


def _busy(cluster, fault, first):
    """A replica that has healthy evaluators' calls that are not settled, and if possible open windows."""
    free = [r for r in cluster.running if not (r.taken and fault in faults.OF_A_REPLICA)]
    if fault is faults.replace and any(replica.command is not COMMAND for replica in cluster.running):
        free = [replica for replica in free if replica.command is not COMMAND]
    busy = [r for r in free[first:] + free[:first] if any(r.metric("pending", task=task) for task in HEALTHY)]
    return max(busy, key=lambda replica: bool(replica.metric("windows_open")), default=None)


def _differences(cluster, backlog, expected):
    for sink, scores in cluster.scores_by_sink().items():
        found = _healthy(scores)
        for what, odd in [("lacks", expected - found), ("has unexpected", found - expected)]:
            if odd:
                counts = dict(Counter(task for task, *_ in odd))
                yield f"the {sink} sink {what} scores: {counts}, such as {next(iter(odd))}"
    for task, error in HOSTILE.items():
        errors = {score[-1] for score in cluster.receiver.scores if score[0] == task}
        if error not in errors or None in errors:
            yield f"the task {task} should fail with {error} and never score, but had {errors}"
    if odd := cluster.dead_letters() ^ (backlog.poisoned | cluster.side.poisoned):
        yield f"the dead letters and the poison records differ in {len(odd)}, such as {min(odd)}"


def _healthy(scores):
    return {score for score in scores if score[0] in HEALTHY}
