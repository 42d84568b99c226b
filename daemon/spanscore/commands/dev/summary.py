"""What `dev` says when it starts and when it ends."""

from collections.abc import Iterator, Mapping

from rich.text import Text

from spanscore.observe.page.figures import BindingFigures, task_figures
from spanscore.observe.status import DaemonStatus
from spanscore.util.wording import number, plural, printable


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
    yield f"{binding.funnel.scored:>6,} scored"
    for score in binding.scores:
        if (mean := score.sampled.mean) is not None:
            yield f"{'' if score.name == binding.name else score.name + ' '}mean {number(mean)}"
        if score.always.results:
            yield f"{score.always.results:,} by `always`"
    yield from (f"{part.count:,} {part.name}" for part in binding.parts[1:] if part.count)
    if not binding.funnel.scored and binding.funnel.seen:
        yield binding.funnel.last_missing or "`spanscore preview` shows why"
