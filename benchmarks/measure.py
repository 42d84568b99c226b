"""Runs a consumer until its group has committed a whole topic, and counts the CPU of all its processes."""

import subprocess
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


@dataclass(frozen=True)
class Cost:
    start_up_seconds: float
    """CPU time until it joined the group."""
    cpu_seconds: float
    """CPU time from then on."""
    wall_seconds: float
    peak_bytes: int
    """Of the main process alone."""


def cpu_seconds(process: psutil.Process) -> float:
    """Of a process, its live descendants, and those that they have reaped."""
    total = 0.0
    for member in [process, *process.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            total += sum(member.cpu_times()[:4])
    return total


def consume(command, kafka, topic, group, timeout=600) -> Cost:
    ends = kafka.end_offsets(topic)
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = []
            for line in process.stderr:
                said.append(line)
                if "joined the group" in line:
                    break
            start_up, began, peak = cpu_seconds(process), time.monotonic(), 0
            threading.Thread(target=said.extend, args=[process.stderr], daemon=True).start()
            while kafka.committed(group, topic) != ends:
                if process.poll() is not None or time.monotonic() - began > timeout:
                    raise RuntimeError(f"{command} did not finish:\n{''.join(said)}")
                peak = max(peak, process.memory_info().rss)
                time.sleep(0.25)
            return Cost(start_up, cpu_seconds(process) - start_up, time.monotonic() - began, peak)
        finally:
            process.terminate()
            process.wait()


def scores_in(requests) -> dict[bytes, float]:
    """The score of each target span, from requests of carrier spans."""
    scores = {}
    for request in requests:
        for resource_spans in ExportTraceServiceRequest.FromString(request).resource_spans:
            for span in (span for scope in resource_spans.scope_spans for span in scope.spans):
                values = {a.key: a.value for a in span.events[0].attributes}
                scores[span.parent_span_id] = values["gen_ai.evaluation.score.value"].double_value
    return scores
