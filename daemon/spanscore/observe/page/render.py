"""Fills the page's templates. Every value is escaped, so span text stays text."""

from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING

from spanscore.observe.page import charts
from spanscore.observe.page.excerpts import Excerpt, with_variables
from spanscore.observe.page.exemplars import KEPT, Exemplar, ExemplarBuffer
from spanscore.observe.page.figures import BindingFigures, TaskFigures, worst_first
from spanscore.observe.page.history import SCORES_SHOWN, drawn_groups
from spanscore.util import wording
from spanscore.util.wording import printable

if TYPE_CHECKING:
    from jinja2 import Environment

_GIST_CHARACTERS = 160


def render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)


def _of_binding(
    buffers: Mapping[tuple[str, str], ExemplarBuffer], figures: BindingFigures
) -> list[tuple[Exemplar, bool]]:
    """A binding's exemplars, each with whether it is from before a reload changed the binding."""
    origin, changed_at = figures.binding.origin, figures.revision.changed_at or 0
    buffer = buffers.get(origin.key)
    return [
        (e, e.version != origin.version or e.time < changed_at) for e in (buffer.exemplars if buffer else ())
    ]


def _latest(
    buffers: Mapping[tuple[str, str], ExemplarBuffer], task: TaskFigures
) -> list[tuple[Exemplar, bool]]:
    """A task's newest exemplars. Each binding gets its share, so a noisy one cannot crowd out the rest."""
    kept = list(filter(None, (_of_binding(buffers, binding) for binding in task.bindings)))
    each = max(2, KEPT // max(1, len(kept)))
    return sorted((found for of_one in kept for found in of_one[-each:]), key=lambda found: -found[0].number)


def _cause(errors: Mapping[tuple[str, str], ExemplarBuffer], binding: BindingFigures) -> str | None:
    current = [error for error, is_outdated in _of_binding(errors, binding) if not is_outdated]
    return binding.why_no_score(f"the latest with {_gist(current[-1].explanation)}" if current else None)


def _gist(text: str) -> str:
    """The first line, cut in the middle."""
    line, half = text.strip().partition("\n")[0], _GIST_CHARACTERS // 2
    return line if len(line) <= _GIST_CHARACTERS else f"{line[:half]} … {line[-half:]}"


def _glimpse(excerpts: list[Excerpt]) -> str:
    """One line with the start of each excerpt. A chat is shown by its last message."""
    texts = [each.content if isinstance(each.content, str) else each.content[-1].text for each in excerpts]
    return " · ".join(printable(text, width=_GIST_CHARACTERS // len(texts)) for text in texts)


def _visible(value: object) -> object:
    """Escapes control characters, which could reorder the text around them."""
    return printable(value.replace("\r\n", "\n"), keep_lines=True) if type(value) is str else value


@cache
def _environment() -> "Environment":
    """Made at the first visit, as most daemons never have one."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(
        number=wording.number,
        plural=wording.plural,
        percent=wording.percent,
        period=wording.period,
        clock=wording.clock,
        gist=_gist,
        commas="{:,}".format,
        plain="{:.4g}".format,
    )
    environment.globals.update(
        charts=charts,
        latest=_latest,
        cause=_cause,
        glimpse=_glimpse,
        worst_first=worst_first,
        drawn_groups=drawn_groups,
        with_variables=with_variables,
        SCORES_SHOWN=SCORES_SHOWN,
    )
    return environment
