"""The ways in which a command ends with a message instead of a traceback."""


class BadInput(Exception):
    """The usage, the config or an input file has to change. Exit status 2."""


class Failed(Exception):
    """The work could not be done, or a gate was missed. Exit status 1."""


class OutOfDisk(Failed):
    """The temporary folder is full. The daemon waits for room, and a command ends."""


def first_of(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
