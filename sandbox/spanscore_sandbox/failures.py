"""Describes what an evaluator raised, in terms of its own lines."""

import os
import re
import traceback
from collections.abc import Iterator

from spanscore_sandbox.plain_data import shortened, well_formed
from spanscore_sandbox.policy.approved import why_no_nltk_data
from spanscore_sandbox.protocol import PACKAGE, LoadProblem
from spanscore_sandbox.refusals import Refusal
from spanscore_sandbox.results import Failure

_MAX_FRAMES = 8
_MAX_SUMMARY = 1000
_MAX_LINE = 200
_MAX_TRACEBACK = 15_000
_OUR_FOLDER = os.path.dirname(__file__)


def failure_of(error: BaseException, whole_traceback: bool = False) -> Failure:
    """The first line of the message stands alone. The traceback follows it."""
    frames = list(_own_frames(error))[-_MAX_FRAMES:]
    place = f"{frames[-1].filename}:{frames[-1].lineno}: " if frames else ""
    lines = [place + _summary(error)]
    if whole_traceback:
        return Failure(_type_of(error), f"{lines[0]}\n{_whole_traceback(error)}")
    for frame in frames:
        lines.append(f'  File "{frame.filename}", line {frame.lineno}, in {frame.name}')
        lines.append(f"    {shortened(frame.line or '', _MAX_LINE)}")
    return Failure(_type_of(error), "\n".join(lines))


def problem_of(error: BaseException, whole_traceback: bool = False) -> LoadProblem:
    text = f"{_summary(error)}\n{_whole_traceback(error)}" if whole_traceback else _summary(error)
    if frames := list(_own_frames(error)):
        return LoadProblem(text, frames[-1].filename, frames[-1].lineno)
    return LoadProblem(text)


def _whole_traceback(error: BaseException) -> str:
    """As Python prints it, with libraries' frames and earlier exceptions, but without the sandbox's own."""
    described = traceback.TracebackException.from_exception(error)
    described.stack[:] = [frame for frame in described.stack if not frame.filename.startswith(_OUR_FOLDER)]
    return well_formed("".join(described.format()).rstrip()[-_MAX_TRACEBACK:])


def _own_frames(error: BaseException) -> Iterator[traceback.FrameSummary]:
    for frame, line in error.stack if isinstance(error, Refusal) else traceback.walk_tb(error.__traceback__):
        code = frame.f_code
        # Dataclasses compile their methods into the evaluator's globals, from "<string>".
        if str(frame.f_globals.get("__name__")).startswith(f"{PACKAGE}.") and code.co_filename[:1] != "<":
            yield traceback.FrameSummary(code.co_filename, line, code.co_name, lookup_line=False)


def _type_of(error: BaseException) -> str:
    if isinstance(error, Refusal) or (isinstance(error, PermissionError) and error.errno):  # The jail's own.
        return "refused"
    return "memory" if isinstance(error, MemoryError) else "exception"


def _summary(error: BaseException) -> str:
    if isinstance(error, MemoryError):
        return "out of memory; allocate less, or raise sandbox.memory"
    try:
        text = shortened(str(error), _MAX_SUMMARY)
    except Exception:
        text = ""
    if isinstance(error, Refusal):
        return text
    if isinstance(error, LookupError) and (wanted := re.search(r"nltk\.download\('([\w.-]+)'\)", text)):
        return why_no_nltk_data(wanted[1])
    if _type_of(error) == "refused" and (frames := list(traceback.walk_tb(error.__traceback__))):
        asked_by = ".".join((str(frames[-1][0].f_globals.get("__name__")), frames[-1][0].f_code.co_name))
        text += (
            f"; the jail refused it to {asked_by}, as it does all writing, sockets, processes and other files"
        )
    name = shortened(type(error).__name__, _MAX_LINE)
    return f"{name}: {text}" if text else name
