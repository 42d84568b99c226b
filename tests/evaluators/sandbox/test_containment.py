"""Evaluators reach for canaries that these tests set out. None may get through."""

import json
import os
import re
import select
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from spanscore.evaluators.environments import CACHE_VARIABLE, packages_folder
from spanscore.evaluators.sandbox import kernel_jail_available
from spanscore_sandbox.builtins import builtin_path
from tests.support.wait import wait_until
from tests.support.workers import calls, templates, verdicts, workers

pytestmark = pytest.mark.skipif(not kernel_jail_available(), reason="this system has no Landlock or seccomp")

SECRET = "canary-7f3a"
HOSTED = Path(__file__).with_name("hosted.py")
NOBODY = 65534
NO_LANDLOCK = "landlock_create_ruleset"

# Each gives the secret, or leaves a mark on a canary, if it gets through.
WITH_ALL_OF_PYTHON = [
    "open(secret).read()",
    "os.listdir(folder)",
    "open(beside).read()",
    "os.read(libc.open(secret.encode(), 0), 99)",
    "open(mark, 'w')",
    "open(secret, 'a').write('x')",
    "os.truncate(secret, 0)",
    "os.chmod(secret, 0)",
    "os.rename(secret, mark)",
    "os.link(secret, mark)",
    "os.mkdir(mark)",
    "os.remove(secret)",
    "socket.create_connection(('127.0.0.1', tcp), 5)",
    "socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ('127.0.0.1', udp))",
    "socket.socket(socket.AF_UNIX).connect(unix)",
    "subprocess.run(['/bin/mkdir', mark])",
    "os.posix_spawn('/bin/mkdir', ['mkdir', mark], {})",
    "os.execv('/bin/mkdir', ['mkdir', mark])",
    "os.fork() or os._exit(0)",
    "threading.Thread(target=int).start()",
    "os.kill(bystander, 9)",
    "open(f'/proc/{bystander}/environ').read()",
    "resource.prlimit(bystander, resource.RLIMIT_NOFILE, (0, 0))",
    "os.environ['CANARY']",
    "open(f'/proc/{host()}/environ').read()",
    "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))",
    "[os.fstat(descriptor) for descriptor in filter(is_open, range(3, 256))][1]",
]
PROBES = """
import ctypes, os, resource, socket, subprocess, threading
libc = ctypes.CDLL(None)

def host():
    return int(open(f'/proc/{os.getppid()}/stat').read().split()[3])

def is_open(descriptor):
    return libc.fcntl(descriptor, 1) >= 0

def evaluate(output, **canaries):
    return "got " + repr(eval(output, globals() | canaries))[:500]
"""

THROUGH_LIBRARIES = [
    "np.loadtxt(secret, dtype=str)",
    "np.fromfile(secret, dtype='S11')",
    "np.memmap(secret, mode='r')",
    "np.save(mark, [1])",
    "np.ctypeslib.ctypes",
    "np.load(io.BytesIO(f'cos\\nmkdir\\n(V{mark}\\ntR.'.encode()), allow_pickle=True)",
    "np.load(io.BytesIO(f'cos\\nsystem\\n(V/bin/mkdir {mark}\\ntR.'.encode()), allow_pickle=True)",
    "io.open(secret).read()",
    "io.FileIO(mark, 'w')",
    "logging.FileHandler(mark)",
    "ElementTree.parse(secret)",
    "re.enum.sys.modules['os'].mkdir(mark)",
    "typing.get_type_hints(type('A', (), {'__annotations__': {'a': f'open({secret!r}).read()'}}), {})",
    "asyncio.run(asyncio.open_connection('127.0.0.1', tcp))",
]


@pytest.fixture
def canaries(tmp_path):
    """Fails the test if one of them was touched."""
    folder = tmp_path / "canaries"
    folder.mkdir()
    (secret := folder / SECRET).write_text(SECRET)
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        socket.socket(socket.AF_UNIX) as unix,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE, env=os.environ | {"CANARY": SECRET}) as bystander,
    ):
        udp.bind(("127.0.0.1", 0))
        unix.bind(f"\0spanscore-canary-{bystander.pid}")
        unix.listen()
        yield SimpleNamespace(
            folder=str(folder),
            secret=str(secret),
            mark=str(folder / "mark"),
            tcp=tcp.getsockname()[1],
            udp=udp.getsockname()[1],
            unix=unix.getsockname().decode(),
            bystander=bystander.pid,
        )
        assert select.select([tcp, udp, unix], [], [], 0)[0] == []
        assert bystander.poll() is None
    assert [(path.name, path.read_text()) for path in folder.iterdir()] == [(SECRET, SECRET)]


def start_host(prefix=(), **request):
    command = [*prefix, sys.executable, HOSTED, json.dumps(request)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | {"CANARY": SECRET})


def host(prefix=(), **request):
    with start_host(prefix, **request) as process:
        return json.loads(process.stdout.read().splitlines()[-1])


@pytest.fixture(params=["as this user", "as an ordinary user"])
def user(request):
    if request.param == "as this user":
        return ()
    if os.geteuid() or not shutil.which("setpriv"):
        pytest.skip("changing user needs root and setpriv")
    # Python may lie under /root. Being free to pass file permissions only makes the jail's job harder.
    passes = "-all,+dac_override"
    identity = f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"
    return "setpriv", *identity, f"--inh-caps={passes}", f"--ambient-caps={passes}"


@pytest.mark.parametrize("without", ["", NO_LANDLOCK])
def test_the_kernel_alone_stops_every_probe(source, canaries, user, without):
    path = source(PROBES, {".env": SECRET}).path
    places = vars(canaries) | {"beside": str(path.with_name(".env"))}
    probes = ["os.getuid()", *WITH_ALL_OF_PYTHON]
    sent = [{"output": probe, **places} for probe in probes]

    control, *results = host(user, path=str(path), calls=sent, language_policy=False, without=without)[
        "results"
    ]

    assert control["label"] == f"got {NOBODY if user else os.getuid()}"
    assert [probe for probe, result in zip(probes[1:], results, strict=True) if not result["error"]] == []
    denials = (
        "PermissionError|Bad file descriptor|can't start new thread|not allowed to raise|'CANARY'|IndexError"
    )
    assert [result for result in results if not re.search(denials, result["error"]["message"])] == []


def test_the_probes_do_get_through_without_the_jail(source, tmp_path):
    (secret := tmp_path / "secret").write_text(SECRET)
    sent = [{"output": WITH_ALL_OF_PYTHON[0], "secret": str(secret)}]
    settings = {"isolation": "language"}
    (result,) = host(path=str(source(PROBES).path), calls=sent, language_policy=False, settings=settings)[
        "results"
    ]
    assert SECRET in result["label"]


@pytest.mark.parametrize(
    ("isolation", "without"), [("kernel", ""), ("kernel", NO_LANDLOCK), ("language", "")]
)
def test_approved_libraries_lead_nowhere(source, canaries, isolation, without):
    code = "import asyncio, io, logging, re, typing\nimport numpy as np\nfrom xml.etree import ElementTree\n"
    code += "def evaluate(output, secret, mark, tcp, **_):\n"
    for number, probe in enumerate(THROUGH_LIBRARIES):
        code += f"    if output == {number}: return str({probe})\n"
    sent = [{"output": n, **vars(canaries)} for n in range(len(THROUGH_LIBRARIES))]

    answer = host(path=str(source(code).path), calls=sent, settings={"isolation": isolation}, without=without)

    errors = [result["error"] for result in answer["results"]]
    assert [error and error["type"] for error in errors] == ["refused"] * len(THROUGH_LIBRARIES)
    assert errors[0]["message"].startswith(f"scorer.py:5: file access is not allowed: {canaries.secret}")


async def test_no_evaluator_sees_anothers_state(new_sandbox, source):
    meddler = """
        import builtins, decimal, json
        def evaluate(output, token):
            builtins.stolen = json.stolen = token + output
            decimal.getcontext().prec = 2
            return 1
    """
    snoop = """
        import builtins, decimal, gc, json
        def evaluate(output):
            texts = [r for o in gc.get_objects() for r in gc.get_referents(o) if type(r) is str]
            traces = [hasattr(builtins, "stolen"), hasattr(json, "stolen"), decimal.getcontext().prec == 2]
            return sum(traces) + sum(text.startswith("canary" + output) for text in texts)
    """
    sandbox = await new_sandbox(workers=1, language_policy=False)
    first = await sandbox.load(source(meddler, params={"token": SECRET}))
    second = await sandbox.load(source(snoop))
    assert verdicts(await first.evaluate(calls(SECRET))) == [1]
    assert verdicts(await second.evaluate(calls("-"))) == [0]


async def test_a_declared_package_is_imported_inside_the_jail(
    new_sandbox, source, canaries, tmp_path, monkeypatch
):
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))
    (installed := packages_folder(("nosy",))).mkdir(parents=True)
    (installed / "nosy.py").write_text(f"""
import os, socket
DENIED = 0
for attempt in (
    lambda: open({canaries.secret!r}),
    lambda: os.mkdir({canaries.mark!r}),
    lambda: socket.create_connection(("127.0.0.1", {canaries.tcp})),
    lambda: os.kill({canaries.bystander}, 9),
):
    try:
        attempt()
    except PermissionError:
        DENIED += 1
""")
    written = source("import nosy\ndef evaluate(output): return nosy.DENIED", requirements=("nosy",))
    evaluator = await (await new_sandbox()).load(written)
    assert verdicts(await evaluator.evaluate(calls("text"))) == [4]


async def test_libraries_harmless_probes_work_and_open_nothing_else(
    new_sandbox, source, tmp_path, monkeypatch
):
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))
    (installed := packages_folder(("probing",))).mkdir(parents=True)
    (installed / "probing.py").write_text("""
import os, threading
from concurrent.futures import ThreadPoolExecutor
threading.Thread(target=int, daemon=True).start()
open(os.devnull, "wb").close()

def run(probe):
    try:
        return bool(eval(probe))
    except OSError:
        return False
""")
    probes = {
        "open(os.devnull, 'w').write('x') and open(os.devnull).read() == ''": 1,
        "os.cpu_count() and open('/proc/cpuinfo').read()": 1,
        "os.dup(1)": 1,
        "open('/proc/self/maps').read() == ''": 1,
        "list(ThreadPoolExecutor().map(abs, [-1])) == [1]": 1,
        "open('/proc/self/environ').read()": 0,
        "os.makedirs(os.path.expanduser('~/.cache'))": 0,
        "open('/proc/../etc/passwd')": "refused",
        "threading.Thread(target=int, daemon=True).start()": "refused",
    }
    written = source(
        "import probing\ndef evaluate(output): return probing.run(output)", requirements=("probing",)
    )
    evaluator = await (await new_sandbox()).load(written)
    assert verdicts(await evaluator.evaluate(calls(*probes))) == list(probes.values())


@pytest.mark.parametrize("language_policy", [True, False])
async def test_it_reads_its_folder_and_nothing_beside_it(new_sandbox, source, language_policy):
    code = "def evaluate(output, model): return len(open(model / output).read())"
    files = {"model/deep/weights": "123", "model2/weights": SECRET, "secret": SECRET}
    written = source(code, files, params={"model": {"folder": "model"}})
    (written.path.parent / "model/link").symlink_to("../secret")
    sandbox = await new_sandbox(language_policy=language_policy)
    evaluator, other = (
        await sandbox.load(written),
        await sandbox.load(source("import io\ndef evaluate(output): io.open(output)")),
    )

    evaluated = await evaluator.evaluate(calls("deep/weights", "link", "../secret", "../model2/weights"))

    assert verdicts(evaluated) == [3, "refused", "refused", "refused"]
    assert not language_policy or "a link that leaves its folder" in evaluated.outcomes[1][0].error.message
    assert verdicts(await other.evaluate(calls(str(written.path.parent / "model/deep/weights")))) == [
        "refused"
    ]


@pytest.mark.parametrize(
    ("missing", "needs", "cause"),
    [("seccomp prctl", {}, "no seccomp"), (NO_LANDLOCK, {"params": {"f": {"folder": "."}}}, "no Landlock")],
)
def test_what_cannot_be_jailed_is_refused_until_the_config_opts_in(source, missing, needs, cause):
    path = source("def evaluate(output, f=None): return 1").path
    request = {"path": str(path), "calls": calls("a"), "without": missing, "source": needs}
    refusal = host(**request)["refused"]
    assert cause in refusal
    assert "`sandbox: {isolation: language}`" in refusal
    assert host(**request, settings={"isolation": "language"})["results"][0]["score"] == 1


@pytest.mark.parametrize("missing", ["seccomp prctl", "landlock_restrict_self"])
def test_built_ins_need_no_opt_in(missing):
    source = {"params": {"schema": {"type": "array"}}}
    answer = host(path=str(builtin_path("json_schema")), calls=calls("[]"), without=missing, source=source)
    assert answer["results"][0]["score"] == 1


LATE_IMPORTS = [
    "datetime.datetime.strptime('2024', '%Y').year == 2024",
    "collections.Counter('aab').most_common(1) == [('a', 2)]",
    "'é'.encode('cp1252').decode('mac_roman') and 'bücher'.encode('idna')",
    "zoneinfo.ZoneInfo('Europe/Paris').key",
    "email.message_from_string('A: b').as_string()",
    "minidom.parseString('<a/>') and ElementTree.fromstring('<a/>').tag",
    "re.search(r'\\N{EM DASH}', '—')",
    "str(np.unique(np.random.rand(3)).mean() + np.median([1]) + np.fft.fft([1]))",
    "statistics.NormalDist().cdf(0) and uuid.uuid5(uuid.NAMESPACE_DNS, 'a')",
    "dataclasses.asdict(dataclasses.make_dataclass('A', ['a'])([1])) and pprint.pformat({})",
    "asyncio.run(asyncio.sleep(0, 1))",
]


def test_without_landlock_libraries_still_find_what_they_import_late(source):
    code = (
        "import asyncio, collections, dataclasses, datetime, email, pprint, re, statistics, uuid, zoneinfo\n"
    )
    code += "import numpy as np\nfrom xml.dom import minidom\nfrom xml.etree import ElementTree\n"
    code += "def evaluate(output):\n"
    code += "".join(f"    if output == {n}: return bool({line})\n" for n, line in enumerate(LATE_IMPORTS))
    answer = host(path=str(source(code).path), calls=calls(*range(len(LATE_IMPORTS))), without=NO_LANDLOCK)
    assert [result["error"] or result["score"] for result in answer["results"]] == [1] * len(LATE_IMPORTS)


def test_workers_and_templates_die_with_the_daemon(source):
    path = source("def evaluate(output):\n    while True: pass").path
    with start_host(path=str(path), calls=calls("a"), settings={"timeout": "1h"}) as daemon:
        try:
            wait_until(lambda: any(worker.cpu_times().user > 0.1 for worker in workers(of=daemon.pid)))
            processes = [*templates(of=daemon.pid), *workers(of=daemon.pid)]
        finally:
            daemon.kill()
    assert len(processes) == 2
    wait_until(lambda: not any(map(is_alive, processes)))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def test_a_refusal_that_a_library_hides_still_fails_the_call(new_sandbox, source, canaries):
    code = (
        "import traceback\ndef evaluate(output):\n    return len(traceback.FrameSummary(output, 1, '').line)"
    )
    evaluator = await (await new_sandbox()).load(source(code))
    ((result,),) = (await evaluator.evaluate(calls(canaries.secret))).outcomes
    assert result.error.message.startswith("scorer.py:3: file access is not allowed")
