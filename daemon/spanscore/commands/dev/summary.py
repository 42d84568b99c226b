"""What `dev` says when it starts and when it ends."""

from collections.abc import Iterator, Mapping

from rich.text import Text

from spanscore.observe.page.figures import BindingFigures, task_figures
from spanscore.observe.status import DaemonStatus
from spanscore.util.wording import percent, plural, printable


def banner(facts: Mapping[str, str]) -> list[Text]:
    width = max(map(len, facts))
    return [Text.assemble((name.ljust(width + 2), "bold"), fact) for name, fact in facts.items()] + [Text()]


def summary(status: DaemonStatus) -> list[Text]:
    funnels = status.funnels.values()
    scored, failed = sum(f.scored for f in funnels), sum(f.failed for f in funnels)
    heading = f"{plural(status.intake.spans, 'span')} read, {scored:,} scored, {plural(failed, 'error')}"
    bindings = {
        f"{task.name}/{binding.name}": binding for task in task_figures(status) for binding in task.bindings
    }
    width = max(map(len, bindings), default=0)
    rows = [f"  {name:<{width}}  {', '.join(_facts(binding))}" for name, binding in bindings.items()]
    rows += [f"  sink {name}: {stats.delivered:,} delivered" for name, stats in status.sinks.items()]
    return [Text(), Text(heading, "bold"), *(Text(printable(row, keep_lines=True)) for row in rows)]


def _facts(binding: BindingFigures) -> Iterator[str]:
    scored, *rest = binding.parts
    yield f"{scored.count:>6,} scored{' since it changed' if binding.revision.changed_at else ''}"
    for score in binding.scores:
        prefix = "" if score.name == binding.name else f"{score.name} "
        if score.measure == "score":
            yield f"{prefix}mean {score.mean(score.sampled)}"
        if share := score.sampled.bad_share:
            yield f"{prefix}{percent(share)} bad"
        elif score.sampled.lacks_threshold:
            yield "needs a `threshold`"
        yield from (f"clearly worse for {group}" for group in score.worse_groups)
        if score.always.count:
            yield f"{score.always.count:,} by `always`"
    yield from (f"{part.count:,} {part.name}" for part in rest if part.count)
    if cause := binding.why_no_score():
        yield cause
