"""seccomp: which system calls a process may make. The others answer EPERM, which libraries cope with."""

import errno
import fcntl
import os
import termios
from typing import Any

_FOR_ALL = """
    read pread64 write writev close lseek getdents64 getcwd
    fstat stat lstat newfstatat statx readlink readlinkat access faccessat faccessat2
    mmap mprotect munmap mremap brk futex
    rt_sigaction rt_sigprocmask rt_sigreturn restart_syscall exit exit_group
    clock_gettime clock_getres clock_nanosleep nanosleep gettimeofday getrusage getrandom
    getpid getppid gettid getuid geteuid getgid getegid getgroups uname sched_yield sched_getaffinity
"""
_FOR_TEMPLATES = "fork wait4 recvmsg prctl seccomp set_robust_list set_tid_address"

_CLONE_THREAD_OR_NAMESPACE = 0x7E030000
_LAST_HARMLESS_ADVICE = 25  # Higher numbers let root poison pages that other processes share.


def filters() -> tuple[Any, Any, Any]:
    """Ready to load: a template's filter, a worker's, and that of a worker which may open no file."""
    import pyseccomp  # Fails without libseccomp.

    for_templates = _common_filter(pyseccomp)
    for name in _FOR_TEMPLATES.split():
        for_templates.add_rule(pyseccomp.ALLOW, name)
    plain_fork = pyseccomp.Arg(0, pyseccomp.MASKED_EQ, _CLONE_THREAD_OR_NAMESPACE, 0)
    for_templates.add_rule(pyseccomp.ALLOW, "clone", plain_fork)
    for_templates.add_rule(pyseccomp.ALLOW, "kill", pyseccomp.Arg(0, pyseccomp.EQ, 0))  # Its own group.
    return for_templates, _common_filter(pyseccomp), _common_filter(pyseccomp, may_open=False)


def _common_filter(pyseccomp: Any, may_open: bool = True) -> Any:
    allow, argument = pyseccomp.ALLOW, pyseccomp.Arg
    rules = pyseccomp.SyscallFilter(pyseccomp.ERRNO(errno.EPERM))
    for name in _FOR_ALL.split():
        if pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name) != -1:  # Unknown to an old libseccomp.
            rules.add_rule(allow, name)
    if may_open:
        beyond_reading = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_PATH
        rules.add_rule(allow, "open", argument(1, pyseccomp.MASKED_EQ, beyond_reading, 0))
        rules.add_rule(allow, "openat", argument(2, pyseccomp.MASKED_EQ, beyond_reading, 0))
    rules.add_rule(allow, "madvise", argument(2, pyseccomp.LE, _LAST_HARMLESS_ADVICE))
    for command in (fcntl.F_GETFD, fcntl.F_SETFD, fcntl.F_GETFL, fcntl.F_SETFL, fcntl.F_DUPFD_CLOEXEC):
        rules.add_rule(allow, "fcntl", argument(1, pyseccomp.EQ, command))
    for request in (termios.FIONBIO, termios.FIOCLEX):  # Python's quicker way to set those flags.
        rules.add_rule(allow, "ioctl", argument(1, pyseccomp.EQ, request))
    return rules
