"""How long the properties run.

By default each gets a few examples, always the same. `FUZZ=100 pytest tests/fuzz --timeout=0` gives each a
hundred times as many, new on every run.
"""

import os

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st

_TIMES = int(os.environ.get("FUZZ", "0"))

randoms = st.randoms(use_true_random=True)
"""Many times faster than drawing each choice. A seed cannot shrink, so a test notes its input instead."""


def fuzzed(examples):
    return settings(
        max_examples=examples * (_TIMES or 1),
        derandomize=not _TIMES,
        database=None,
        phases=[Phase.explicit, Phase.generate],
        report_multiple_bugs=False,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
