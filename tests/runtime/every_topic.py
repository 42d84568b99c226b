"""A daemon that uses every kind of internal topic, for tests that delete them."""

import time
from itertools import count

from tests.support.otlp_server import Reply
from tests.support.provider import judge
from tests.support.traces import digest_of, make_trace, with_window_tasks
from tests.support.wait import wait_until

ROLES = [
    *("traces", "sessions", "window-state", "jobs.main", "verdicts.main", "budget"),
    *("overflow.evaluator.length", "overflow.sink.otlp"),
]
_BUDGET = {"calls_per_day": 10**6, "pace": False}


class EveryTopic:
    def __init__(self, project, provider, server):
        self.project, self.server, self.daemon = project, server, None
        self._traces, self._sessions, self._names = {}, {}, count()
        with_window_tasks(project, "trace", "session", trace_quiet="500ms", session_idle="1s")
        of_roots = {"sample": "100%", "filter": "span_kind = 'AGENT'"}
        calls_out = {"python": "length.py", "budget": _BUDGET, "sandbox": {"isolation": "none"}}
        project.configure(
            providers={"main": provider.settings()},
            # What has a budget always goes through its queue.
            evaluators={"j": judge(budget=_BUDGET), "length": calls_out},
            tasks={scope: {"incomplete": "score"} for scope in ("trace", "session")}
            | {"judged": of_roots | {"evaluators": ["j"]}, "queued": of_roots | {"evaluators": ["length"]}},
            sinks={"otlp": {"endpoint": server.http_url}},
        )

    def start(self):
        self.daemon = self.project.start()

    def name(self, role):
        return f"{self.project.group}.{role}"

    def losses(self, role):
        return self.daemon.metric("internal_topic_losses_total", topic=self.name(role))

    def session(self, turns=1, children=2):
        session = f"s{next(self._names)}"
        questions = [f"{session}.{turn}" for turn in range(turns)]
        now = time.time_ns()
        traces = [
            make_trace(q, session=session, start_ns=now + n, children=children)
            for n, q in enumerate(questions)
        ]
        self._sessions[session] = " ".join(questions)
        self._traces |= {trace[0].trace_id.hex(): digest_of(trace) for trace in traces}
        return traces

    def use_every_topic(self):
        """Sends sessions until one has every score, whole, in both sinks. The second sink fails at first."""
        self.server.default, roots = Reply(503), set()
        queued = self.daemon.metric("records_total", stage="overflow.sink.otlp")

        def one_is_whole():
            (trace,) = self.session()
            roots.add(trace[-1].span_id.hex())
            self.project.send(trace)
            time.sleep(0.3)
            if self.daemon.metric("records_total", stage="overflow.sink.otlp") > queued:
                self.server.default = Reply()
            whole = [s for s in self.project.scores() if s["span_id"] in roots and not s.get("incomplete")]
            taken = {span.parent_span_id.hex() for span in self.server.spans}
            return len({s["task"] for s in whole if s["span_id"] in taken and not s["error"]}) == 4

        wait_until(one_is_whole, 90)

    def begin_a_session(self):
        """Sends a turn and half of the next. Returns the rest, which would look whole on its own."""
        first, second = self.session(turns=2, children=4)
        second[0].attributes.extend(pair for pair in second[-1].attributes if pair.key == "session.id")
        self.project.send([*first, *second[:2]])
        self.project.wait_scored({first[-1].span_id.hex()}, task="trace")
        return second[2:]

    def fragments_that_passed_for_whole(self):
        whole = [score for score in self.project.scores() if not score.get("incomplete")]
        traces = [s for s in whole if s["task"] == "trace" and s["label"] != self._traces[s["trace_id"]]]
        sessions = [s for s in whole if s["task"] == "session"]
        return traces + [s for s in sessions if s["explanation"] != self._sessions[s["session_id"]]]

    def survives_the_loss_of(self, roles, lose, *, while_down=False):
        rest = self.begin_a_session()
        if while_down:
            assert self.daemon.stop() == 0
        before = {role: 0 if while_down else self.losses(role) for role in ROLES}
        for role in roles:
            lose(self.name(role))
        if while_down:
            self.start()
        wait_until(lambda: all(self.losses(role) > before[role] for role in roles))
        rest[-1].end_time_unix_nano = time.time_ns()
        self.project.send(rest)
        self.use_every_topic()
        self.daemon.wait_ready()
        assert {role for role in ROLES if self.losses(role) > before[role]} == set(roles)
        assert {len(self.project.broker.partitions(self.name(role))) for role in roles} == {4}
        assert not self.fragments_that_passed_for_whole()
        self.daemon.assert_funnels_add_up()
