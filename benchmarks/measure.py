"""Runs a consumer until its group has committed a whole topic, and counts the CPU of all its processes."""

import subprocess
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


@dataclass(frozen=True)
class Cost:
    """From when it joined the group."""

    cpu_seconds: float
    wall_seconds: float
    start_up_seconds: float
    """Of CPU, before that."""


def cpu_seconds(process: psutil.Process) -> float:
    """Of a process, its live descendants, and those that they have reaped."""
    total = 0.0
    for member in [process, *process.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            total += sum(member.cpu_times()[:4])
    return total


def peak_megabytes(pid: int) -> float:
    """Of that process alone."""
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def consume(command, kafka, topic, group, timeout=600) -> Cost:
    ends = kafka.end_offsets(topic)
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = []
            for line in process.stderr:
                said.append(line)
                if "joined the group" in line:
                    break
            start_up, began = cpu_seconds(process), time.monotonic()
            threading.Thread(target=said.extend, args=[process.stderr], daemon=True).start()
            while kafka.committed(group, topic) != ends:
                if process.poll() is not None or time.monotonic() - began > timeout:
                    raise RuntimeError(f"{command} did not finish:\n{''.join(said)}")
                time.sleep(0.25)
            return Cost(cpu_seconds(process) - start_up, time.monotonic() - began, start_up)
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
