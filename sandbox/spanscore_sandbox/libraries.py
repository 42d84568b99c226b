"""Imports libraries ahead of the evaluator, and fits them to a process with one thread and few files."""

import builtins
import ctypes.util
import io
import os
import pkgutil
import re
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import wraps
from typing import Any

from spanscore_sandbox.policy.approved import STANDARD
from spanscore_sandbox.protocol import Setup

HOME = "/proc/nonexistent"
"""Not even root can make it, so a library keeps no cache there and finds no credentials."""
ENVIRONMENT = {
    "HOME": HOME,
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    **dict.fromkeys(("NUMEXPR_MAX_THREADS", "RAYON_NUM_THREADS", "HF_DEACTIVATE_ASYNC_LOAD"), "1"),
    "TOKENIZERS_PARALLELISM": "false",
    **dict.fromkeys(("DO_NOT_TRACK", "ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY"), "1"),
    **dict.fromkeys(("RAGAS_DO_NOT_TRACK", "OPIK_TRACK_DISABLE", "MLFLOW_DISABLE_TELEMETRY"), "true"),
    **dict.fromkeys(("OPIK_SENTRY_ENABLE", "OPIK_ANALYTICS_ENABLE"), "false"),
    "DEEPEVAL_TELEMETRY_OPT_OUT": "1",
    "CONFIDENT_TRACING_ENABLED": "NO",
    "DEEPEVAL_FILE_SYSTEM": "READ_ONLY",
}
"""No home, one thread and no telemetry."""
OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "TORCHINDUCTOR_CACHE_DIR": "/tmp",  # torch makes this folder on import, unless it exists.
}

# What approved libraries import only when a function needs it.
_IMPORTED_LATE = """
    _pylong _strptime annotationlib bz2 copyreg email.generator email.parser email.policy importlib.resources
    locale lzma pyexpat stringprep xml.dom.expatbuilder xml.dom.pulldom
"""
_LATE_IN_NUMPY = "char fft linalg ma polynomial random rec strings _core._methods _core.arrayprint"
_EMPTY = (os.devnull, "/proc/self/maps")
"""scikit-learn looks in the second for thread pools to limit, of which there are none."""
_NO_PART_OF_A_SCORE = re.compile(r"^(?:rich|tqdm)\.|\b(?:telemetry|_?analytics)\b")
_start_thread = threading.Thread.start
_zones: list[object] = []
first_errors: dict[str, Exception] = {}
"""Why a package could not be preloaded. A second attempt often fails only because the first did."""


def import_all(names: Iterable[str]) -> None:
    """A name may be a module's member, which some packages import only when it is asked for."""
    for name in names:
        try:
            pkgutil.resolve_name(name)
        except Exception as error:  # The evaluator's own import fails again, at its line.
            if "." not in name:
                first_errors.setdefault(name, error)


def is_importing() -> bool:
    """Whether a library's module is being imported. It may then probe the system, as it may in a template."""
    return any(frame.f_code.co_name == "_load_unlocked" for frame, _ in traceback.walk_stack(None))


def preload(setup: Setup) -> None:
    """Runs in the template."""
    tempfile.tempdir = "/tmp"  # Else libraries look for one by writing files.
    import_all(setup.preload)
    if nltk := sys.modules.get("nltk"):
        nltk.data.path[:] = setup.nltk_data
    if sys.platform == "linux" and (numpy := sys.modules.get("numpy")):
        square = numpy.ones((128, 128))
        square @ square  # OpenBLAS maps its buffer on first use, and exits if it cannot.


def preload_late_imports() -> None:
    """For a worker that will be unable to open any file. What its template has imported costs nothing."""
    codecs = (f"encodings.{each.name}" for each in pkgutil.iter_modules(sys.modules["encodings"].__path__))
    import_all([*sorted(STANDARD - {"asyncio", "zoneinfo"}), *_IMPORTED_LATE.split(), *codecs])
    if "numpy" in sys.modules:
        import_all(f"numpy.{name}" for name in _LATE_IN_NUMPY.split())
    if zoneinfo := sys.modules.get("zoneinfo"):
        _zones.extend(map(zoneinfo.ZoneInfo, zoneinfo.available_timezones()))  # Its cache is weak.


def put_packages_first(folder: str) -> None:
    """Puts an evaluator's packages after the standard library, and before our own packages."""
    sys.path.insert(sum(not path.endswith("-packages") for path in sys.path), folder)
    sys.modules.pop("typing_extensions", None)  # msgspec imported ours, and a package may need its own.


def provide_devnull() -> None:
    """The jail lets no file be opened for writing, but standard output leads to /dev/null already."""
    open_file, open_descriptor = io.open, os.open

    def for_files(file: Any, *arguments: Any, **options: Any) -> Any:
        if isinstance(file, str | os.PathLike) and os.fspath(file) in _EMPTY:
            file, options["opener"] = os.devnull, lambda *_: os.dup(1)
        return open_file(file, *arguments, **options)

    def for_descriptors(path: Any, *arguments: Any, **options: Any) -> int:
        return os.dup(1) if path == os.devnull else open_descriptor(path, *arguments, **options)

    builtins.open = io.open = wraps(open_file)(for_files)
    os.open = for_descriptors


def provide_find_library() -> None:
    """The standard one runs `ldconfig` and a compiler to learn what the loader's cache says."""

    def find_library(name: str) -> str | None:
        with suppress(OSError), open("/etc/ld.so.cache", "rb") as cache:
            if found := re.search(rb"(?<=[\0/])lib%s\.so\.[\d.]+" % re.escape(name.encode()), cache.read()):
                return found[0].decode()
        return None

    ctypes.util.find_library = find_library


def skip_background_threads() -> None:
    """Skips the daemon threads of progress bars and telemetry, and those of imports, which a fork loses."""

    def start(thread: threading.Thread) -> None:
        started_by = str(sys._getframe(1).f_globals.get("__name__"))
        if not (thread.daemon and (_NO_PART_OF_A_SCORE.search(started_by) or is_importing())):
            sys.audit("_thread.start_new_thread")  # Python 3.11 does not.
            _start_thread(thread)

    threading.Thread.start = start  # type: ignore[method-assign,assignment]


def keep_to_one_thread() -> None:
    """Patches the libraries that no environment variable can keep to one thread."""
    skip_background_threads()
    if futures := sys.modules.get("concurrent.futures"):
        futures.ThreadPoolExecutor.submit = _run_at_once
    if runtime := sys.modules.get("onnxruntime"):
        start = runtime.InferenceSession.__init__

        def with_one_thread(
            self: Any, path_or_bytes: Any, sess_options: Any = None, *a: Any, **k: Any
        ) -> None:
            options = sess_options or runtime.SessionOptions()
            options.intra_op_num_threads = options.inter_op_num_threads = 1
            start(self, path_or_bytes, options, *a, **k)

        runtime.InferenceSession.__init__ = with_one_thread


def _run_at_once(_: object, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    future = sys.modules["concurrent.futures"].Future()
    try:
        future.set_result(function(*arguments, **options))
    except Exception as error:
        future.set_exception(error)
    return future
