"""What `eval` offers for finding a mistake."""

import io
import pdb
import sys

import pytest

from spanscore.util.errors import Failed
from tests.support.workers import calls, verdicts

STOPS = """
    import helper
    async def evaluate(output):
        doubled = output * helper.FACTOR
        breakpoint()
        return doubled
"""


async def test_a_breakpoint_stops_in_the_evaluator(new_sandbox, source, monkeypatch, capsys):
    sandbox = await new_sandbox(in_process=True)
    twice, thrice = [await sandbox.load(source(STOPS, {"helper.py": f"FACTOR = {n}"})) for n in (2, 3)]
    # pytest replaces pdb.set_trace.
    monkeypatch.setattr("sys.breakpointhook", lambda: pdb.Pdb(nosigint=True).set_trace(sys._getframe(1)))
    monkeypatch.setattr("sys.stdin", io.StringIO("p doubled + 1000\nlist\nc\nc\nq\ny\n"))

    assert verdicts(await twice.evaluate(calls(21))) == [42]
    assert verdicts(await thrice.evaluate(calls(21))) == [63]
    with pytest.raises(Failed, match="stopped while debugging"):
        await twice.evaluate(calls(1))

    shown = capsys.readouterr().out
    assert "1042" in shown
    assert "doubled = output * helper.FACTOR" in shown


@pytest.mark.parametrize("in_process", [False, True])
async def test_a_whole_traceback_has_libraries_lines_and_the_first_exception(new_sandbox, source, in_process):
    code = """
        import json
        def evaluate(output):
            try:
                json.loads(output)
            except ValueError:
                raise KeyError("later")
    """
    evaluator = await (await new_sandbox(whole_tracebacks=True, in_process=in_process)).load(source(code))
    ((result,),) = (await evaluator.evaluate(calls("{"))).outcomes
    first, *rest = result.error.message.splitlines()
    assert first.endswith("scorer.py:6: KeyError: 'later'")
    assert any("decoder.py" in line for line in rest)
    assert "spanscore_sandbox" not in result.error.message
