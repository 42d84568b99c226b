"""Reads a backlog once in peace and then under each seed's faults, and compares the scores."""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tests.chaos import faults
from tests.chaos.cluster import open_cluster
from tests.chaos.tasks import HEALTHY, HOSTILE

_LEAST_SECONDS = 15
"""The sink takes the span task's scores no faster than this."""
_SLOWER_WHILE_AIMING = 3
_WINDOWS_END_SECONDS = 600


def undisturbed(folder, broker, backlog):
    """The healthy tasks' scores."""
    began = time.monotonic()
    with open_cluster(folder, broker, backlog.topic, backlog.spans) as cluster:
        problems = _finish(cluster, backlog, disturb=lambda: None)
        expected = _healthy(cluster.receiver.scores)
        problems += _differences(cluster, backlog, expected)
    counts = Counter(task for task, *_ in expected)
    assert not problems, "\n".join(problems)
    assert set(counts) == set(HEALTHY), f"a task scored nothing: {counts}"
    assert len({score[1] for score in expected}) == len(expected), "one id has two scores"
    assert not [score for score in expected if score[-1]], "a healthy evaluator failed"
    print(f"undisturbed: {backlog.spans:,} spans gave {dict(counts)} in {time.monotonic() - began:.0f} s")
    return expected


def disturbed(folder, broker, backlog, expected, seed):
    """What went wrong."""
    began = time.monotonic()
    with open_cluster(folder, broker, backlog.topic, backlog.spans) as cluster:
        total = sum(task == "span" for task, *_ in expected)
        problems = _finish(cluster, backlog, disturb=lambda: _disturb(cluster, random.Random(seed), total))
        problems += _differences(cluster, backlog, expected)
    paid = cluster.model.paid
    print(
        f"seed {seed}: {'FAILED' if problems else 'passed'} in {time.monotonic() - began:.0f} s; "
        f"{cluster.receiver.repeats:,} scores repeated; "
        f"{paid.total() - len(paid)} of {len(paid)} judge calls paid twice; "
        f"{sum(replica.silent_connections() for replica in cluster.replicas)} silent connections; "
        f"{sum(replica.scrapes for replica in cluster.replicas)} scrapes of the funnels"
    )
    return problems


def _finish(cluster, backlog, disturb):
    try:
        disturb()
        cluster.wait_finished([backlog.topic, cluster.project.topic], backlog.ends_at + _WINDOWS_END_SECONDS)
        cluster.stop()
    except AssertionError as error:
        return [str(error), *cluster.problems()]
    return cluster.problems()


def _disturb(cluster, rng, total):
    receiver, began = cluster.receiver, time.monotonic()

    def strike(fault, victim, own_rng):
        state = (
            f"{time.monotonic() - began:5.1f} s, {receiver.distinct['span'] / total:4.0%} scored, "
            f"{victim.name} has {victim.metric('pending')} pending and {victim.metric('windows_open')} open"
        )
        print(f"  {state}: {fault(cluster, victim, own_rng)}")
        if fault is faults.freeze:
            victim.taken = False

    with ThreadPoolExecutor(max_workers=16) as pool:
        strikes = []
        for share, fault in faults.schedule(rng):
            own_rng = random.Random(rng.random())
            receiver.seconds_per_span_score = _LEAST_SECONDS / total
            cluster.wait("progress", lambda share=share: receiver.distinct["span"] >= share * total)
            receiver.seconds_per_span_score *= _SLOWER_WHILE_AIMING
            victim = cluster.wait("work in flight", partial(_busy, cluster, rng.randrange(3)), 60)
            victim.taken = fault in (faults.kill, faults.freeze)
            strikes.append(pool.submit(strike, fault, victim, own_rng))
        receiver.seconds_per_span_score = 0
        for struck in strikes:
            struck.result()


def _busy(cluster, first):
    """A replica that has, at this moment, open windows and healthy evaluators' calls that are not settled."""
    free = [replica for replica in cluster.running if not replica.taken]
    for replica in free[first:] + free[:first]:
        has_windows = replica.scrape() and replica.metric("windows_open")
        if has_windows and any(replica.metric("pending", task=task) for task in HEALTHY):
            return replica
    return None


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
