"""An OTLP sink that can be down or silent, and that keeps nothing from a sender who has gone."""

import select
import threading
import time
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.otlp_server import spans_of


def scores_in(request):
    """Each as (task, id, score, label, explanation, error)."""
    for span in spans_of(request):
        task = next(pair.value.string_value for pair in span.attributes if pair.key == "spanscore.task")
        for event in span.events:
            values = {pair.key: pair.value for pair in event.attributes}
            score = values.get("gen_ai.evaluation.score.value")
            keys = ("gen_ai.evaluation.score.label", "gen_ai.evaluation.explanation", "error.type")
            texts = [values[key].string_value if key in values else None for key in keys]
            yield task, values["spanscore.score.id"].string_value, score and score.double_value, *texts


def _has_gone(sender):
    """One that waits for its answer sends nothing more, so anything to read is the connection's end."""
    return bool(select.select([sender], [], [], 0)[0])


class Receiver(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.scores = set()
        self.distinct = Counter()
        """By task."""
        self.repeats = self.refused = 0
        self.outage = None
        """An HTTP status, "hang up", or "silence", after which it takes what it was sent."""
        self.fault, self._lock = threading.Lock(), threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def take_scores(self):
        with self._lock:
            scores, self.scores = self.scores, set()
        return scores

    def keep(self, scores):
        with self._lock:
            fresh = scores - self.scores
            self.scores |= fresh
            self.distinct.update(score[0] for score in fresh)
            self.repeats += len(scores) - len(fresh)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        server, size = self.server, int(self.headers["Content-Length"])
        body = self.rfile.read(size)
        if outage := server.outage:
            server.refused += 1
            if outage != "silence":
                return self._answer(None if outage == "hang up" else outage)
        while server.outage == "silence" and not _has_gone(self.connection):
            time.sleep(0.05)
        scores = set(scores_in(body)) if len(body) == size else set()
        if _has_gone(self.connection):
            return self._answer(None)
        server.keep(scores)
        return self._answer(200)

    def _answer(self, status):
        self.close_connection = status is None
        if status:
            self.send_response_only(status)
            self.send_header("Content-Type", "application/x-protobuf")
            self.send_header("Content-Length", "0")
            self.end_headers()
