"""Fills the page's templates. Every value is escaped, so span text stays text."""

from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING

from spanscore.observe.page import charts
from spanscore.observe.page.examples import KEPT, Exemplar, Shelf, low_below, shown_variables
from spanscore.observe.page.figures import TaskFigures
from spanscore.observe.page.history import GROUPS_DRAWN, SCORES_SHOWN
from spanscore.tasks.plan import Plan
from spanscore.util import wording
from spanscore.util.wording import printable

if TYPE_CHECKING:
    from jinja2 import Environment


def render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)


def render_preview(plan: Plan, report: object) -> str:
    return render("preview.html", report=report, tasks={task.name: task for task in plan.tasks})


def _latest(shelves: Mapping[tuple[str, str], Shelf], task: TaskFigures) -> list[Exemplar]:
    """Each binding gets its share, so that a noisy one cannot crowd out the rest."""
    kept = [shelf.examples for binding in task.bindings if (shelf := shelves.get((task.name, binding.name)))]
    each = max(2, KEPT // max(1, len(kept)))
    return sorted((e for examples in kept for e in list(examples)[-each:]), key=lambda e: -e.number)


def _visible(value: object) -> object:
    """Control characters could reorder the text around them."""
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
        commas="{:,}".format,
        plain="{:.4g}".format,
    )
    environment.globals.update(
        charts=charts,
        latest=_latest,
        low_below=low_below,
        shown_variables=shown_variables,
        GROUPS_DRAWN=GROUPS_DRAWN,
        SCORES_SHOWN=SCORES_SHOWN,
    )
    return environment
