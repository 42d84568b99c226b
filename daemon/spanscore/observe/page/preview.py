"""The page's view of `spanscore preview`."""

from collections.abc import Sequence

from spanscore.config.windows import Windows
from spanscore.observe.page.render import render
from spanscore.tasks.plan import Plan


def render_preview(plan: Plan, payloads: Sequence[bytes], windows: Windows) -> str:
    """Reads nothing that changes, so it can run in a thread."""
    from spanscore.commands.preview import preview_payloads

    tasks = {task.name: task for task in plan.tasks}
    return render("preview.html", report=preview_payloads(plan, payloads, windows=windows), tasks=tasks)
