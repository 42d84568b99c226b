"""Process-wide settings that make a steady stream of large buffers cheap."""

import ctypes
import gc
import platform

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


def tune_for_throughput() -> None:
    if platform.libc_ver()[0] == "glibc":
        # By default each fetch is mapped afresh and handed back, and every page of it faults.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 64 * 2**20)
    gc.freeze()  # What start-up made stays for good, so no collection need look at it.
