"""One daemon, scraped for as long as it lives."""

import re
import threading
from contextlib import suppress
from http.client import HTTPException

import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.measure import peak_megabytes
from tests.support.daemon import COMMAND

MOST_MEGABYTES = 300
_SCRAPE_SECONDS = 1
_PARTS = ("scored_total", "failed_total", "skipped_total", "pending", "handed_on_total")
_WANTED = (
    *("seen_total", *_PARTS, "spans_total", "reloads_total", "windows_open"),
    *("internal_topic_losses_total", "task_lag_seconds", "sink_lag_seconds"),
)
_LINES = re.compile(rf"^spanscore_(?:{'|'.join(_WANTED)})[{{ ].*\n", re.MULTILINE)
_TRACEBACK = re.compile(r'(?:Traceback|"exception":|never retrieved|never awaited|was destroyed).*')


class Replica:
    def __init__(self, daemon, name, command):
        self.daemon, self.name, self.command = daemon, name, command
        self.process = psutil.Process(daemon.process.pid)
        self.scrapes = self.peak_megabytes = 0
        self.taken = False
        """A fault has it."""
        self.ended_by_us = False
        self._samples = []
        self._imbalances = []
        self._gone = threading.Event()
        threading.Thread(target=self._keep_scraping, daemon=True).start()

    def scrape(self):
        """Whether it answered. Every answer's funnels must add up."""
        if not (self.scrapes or self.daemon.logs("started")):
            return False
        try:
            text = "".join(_LINES.findall(self.daemon.get("/metrics")[1]))
        except (OSError, HTTPException, AssertionError):  # It has ended, which `problems` judges.
            return False
        samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
        for seen in (sample for sample in samples if sample.name == "spanscore_seen_total"):
            own = [sample for sample in samples if sample.labels.get("task") == seen.labels["task"]]
            parts = {part: self.daemon.metric(part, own, **seen.labels) for part in _PARTS}
            if seen.value != sum(parts.values()) or min(parts.values()) < 0:
                self._imbalances.append(f"{seen.labels} saw {seen.value}, against {parts}")
        self._samples = samples
        self.scrapes += 1
        with suppress(OSError, IndexError):
            self.peak_megabytes = peak_megabytes(self.process.pid)
        return True

    def metric(self, name, **labels):
        """As last scraped."""
        return int(self.daemon.metric(name, self._samples, **labels)) if self._samples else 0

    def workers(self):
        return self.process.children(recursive=True)

    def kill(self):
        self.ended_by_us = True
        self.daemon.kill()
        self._gone.set()

    def stop(self):
        self.ended_by_us = True
        status = self.daemon.stop()
        assert status == 0, f"{self.name} answered SIGTERM with status {status}"

    @property
    def has_died(self):
        return self.daemon.process.poll() is not None and not self.ended_by_us

    def silent_connections(self):
        """How often it replaced a connection that answered and yet delivered nothing."""
        return self.daemon.log_text().count("the connection delivers none")

    def problems(self):
        if self.has_died:
            yield f"{self.name} exited by itself, with status {self.daemon.process.returncode}"
        if self.command is COMMAND and (found := _TRACEBACK.search(self.daemon.log_text())):
            yield f"{self.name} logged a traceback: {found[0][:300]}"
        if self.command is COMMAND and self.peak_megabytes > MOST_MEGABYTES:
            yield f"{self.name} took {self.peak_megabytes:.0f} MB"
        if self._imbalances:
            yield f"{self.name} has a funnel that does not add up: {self._imbalances[0]}"

    def _keep_scraping(self):
        with suppress(FileNotFoundError):  # The run is over, and its folder removed.
            while not self._gone.wait(_SCRAPE_SECONDS) and self.daemon.process.poll() is None:
                self.scrape()
