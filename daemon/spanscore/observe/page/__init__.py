"""The status page."""

from aiohttp import web

from spanscore.config.page import Page
from spanscore.observe.vitals import Vitals
from spanscore.tasks.evaluator import Evaluated
from spanscore.tasks.selection import Calls
from spanscore_sandbox.results import Outcome


class StatusPage:
    def __init__(self, vitals: Vitals, settings: Page) -> None:
        self._vitals = vitals

    def evaluated(self, evaluator: str, evaluated: Evaluated) -> None:
        pass

    def delivered(self, calls: Calls, outcomes: list[Outcome]) -> None:
        pass

    def app(self) -> web.Application:
        return web.Application()
