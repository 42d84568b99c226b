import subprocess
import sys

_TWO_ORPHANS = """
import asyncio
from aiokafka.errors import UnknownMemberIdError
from spanscore.util.logs import configure_logs

async def main():
    for error in (UnknownMemberIdError(), ZeroDivisionError()):
        asyncio.get_running_loop().create_future().set_exception(error)

configure_logs()
asyncio.run(main())
"""


def test_an_abandoned_kafka_request_logs_no_traceback_and_any_other_orphan_does():
    logged = subprocess.run([sys.executable, "-c", _TWO_ORPHANS], capture_output=True, text=True).stderr
    assert ("UnknownMemberIdError" in logged, "ZeroDivisionError" in logged) == (False, True)
