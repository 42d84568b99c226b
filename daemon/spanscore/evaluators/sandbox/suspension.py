"""Decides when an evaluator that keeps timing out must sit out. Times are multiples of the timeout."""

_IN_A_ROW_IF_UNPROVEN = 3
_IN_A_ROW = 5
_ALLOWANCE = 10
_TOLERATED_SHARE = 0.1
_FIRST_PAUSE = 6
_LONGEST_PAUSE = 60


class Suspension:
    """It is suspended after a run of timeouts, or when its faults take up over a tenth of the time."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._run_limit = _IN_A_ROW_IF_UNPROVEN
        self._pause = _FIRST_PAUSE * timeout
        self._wasted = 0.0
        self._wasted_at = 0.0
        self.in_a_row = 0
        self.until = float("-inf")

    def succeeded(self, now: float) -> None:
        if now >= self.until:
            self.in_a_row = 0
            self._run_limit = _IN_A_ROW
            self._pause = _FIRST_PAUSE * self._timeout

    def timed_out(self, now: float) -> None:
        self.in_a_row += 1
        self.wasted(self._timeout, now)

    def wasted(self, seconds: float, now: float) -> None:
        if now < self.until:
            return
        forgiven = (now - self._wasted_at) * _TOLERATED_SHARE
        self._wasted, self._wasted_at = max(self._wasted - forgiven, 0) + seconds, now
        if self.in_a_row >= self._run_limit or self._wasted > _ALLOWANCE * self._timeout:
            self.until = now + self._pause
            self._pause = min(2 * self._pause, _LONGEST_PAUSE * self._timeout)
