"""What `dev` says when it starts and when it ends."""

from collections.abc import Iterator, Mapping

from rich.text import Text

from spanscore.observe.page.figures import EntryFigures, task_figures
from spanscore.observe.status import Vitals
from spanscore.util.wording import number, plural, printable


def banner(facts: Mapping[str, str]) -> list[Text]:
    width = max(map(len, facts))
    return [Text.assemble((name.ljust(width + 2), "bold"), fact) for name, fact in facts.items()] + [Text()]


def summary(vitals: Vitals) -> list[Text]:
    funnels = vitals.funnels.values()
    scored, failed = sum(f.scored for f in funnels), sum(f.failed for f in funnels)
    heading = f"{plural(vitals.intake.spans, 'span')} read, {scored:,} scored, {plural(failed, 'error')}"
    entries = {f"{task.name}/{entry.name}": entry for task in task_figures(vitals) for entry in task.entries}
    width = max(map(len, entries), default=0)
    rows = [f"  {name:<{width}}  {', '.join(_facts(entry))}" for name, entry in entries.items()]
    rows += [f"  sink {name}: {stats.delivered:,} delivered" for name, stats in vitals.sinks.items()]
    return [Text(), Text(heading, "bold"), *(Text(printable(row, keep_lines=True)) for row in rows)]


def _facts(entry: EntryFigures) -> Iterator[str]:
    yield f"{entry.funnel.scored:>6,} scored"
    for score in entry.scores:
        if (mean := score.sampled.mean) is not None:
            yield f"{'' if score.name == entry.name else score.name + ' '}mean {number(mean)}"
        if score.always.results:
            yield f"{score.always.results:,} by `always`"
    yield from (f"{part.count:,} {part.name}" for part in entry.parts[1:] if part.count)
    if not entry.funnel.scored and entry.funnel.seen:
        yield entry.funnel.last_missing or "`spanscore preview` shows why"
