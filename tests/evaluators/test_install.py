"""`spanscore install` against wheels, an nltk index and a model hub that the tests make."""

import hashlib
import io
import json
import stat
import tarfile
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from spanscore.config.load import load_config
from spanscore.config.problems import BadConfig
from spanscore.evaluators.installing import CannotInstall, installs_for
from tests.support.evaluation import command, write_config

STOPWORDS = (
    "import nltk\nassert nltk.download('stopwords', quiet=True)\n"
    "from nltk.corpus import stopwords\ndef evaluate(output): return output in stopwords.words('english')"
)


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def write_wheel(folder, version):
    info = f"ruler-{version}.dist-info"
    files = {
        "ruler/__init__.py": f"VERSION = {version}",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: ruler\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }
    (folder / f"ruler-{version}-py3-none-any.whl").write_bytes(zipped(files))


def write_index(folder, **attributes):
    archive = zipped({"stopwords/english": "the\nof\n"})
    (folder / "stopwords.zip").write_bytes(archive)
    package = {"id": "stopwords", "url": "stopwords.zip", "subdir": "corpora", "unzip": "1"}
    package |= {"sha256_checksum": hashlib.sha256(archive).hexdigest()} | attributes
    written = " ".join(f'{key}="{value}"' for key, value in package.items())
    (folder / "index.xml").write_text(f"<nltk_data><packages><package {written}/></packages></nltk_data>")


@pytest.fixture
def served(tmp_path):
    (tmp_path / "served").mkdir()
    return tmp_path / "served"


@pytest.fixture
def hub(served):
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def spanscore(tmp_path, served, hub):
    """The command line, with nothing to install from but the served folder."""
    (tmp_path / "uv.toml").write_text(f"[pip]\nno-index = true\nfind-links = ['{served}']")
    return partial(
        command,
        tmp_path,
        HOME=tmp_path,
        NLTK_DATA="",
        HF_ENDPOINT=hub,
        UV_CONFIG_FILE=tmp_path / "uv.toml",
        SPANSCORE_CACHE_DIR=tmp_path / "cache",
        SPANSCORE_NLTK_INDEX=f"{hub}/index.xml",
    )


def write_stopwords_config(folder, data="stopwords"):
    (folder / "stop.py").write_text(STOPWORDS)
    examples = [{"given": {"output": "the"}, "expect": {"score": 1}}]
    write_config(folder, {"stop": {"python": "stop.py", "nltk_data": [data], "examples": examples}})


def test_each_set_of_packages_is_installed_once_and_kept_apart(tmp_path, served, spanscore):
    write_wheel(served, 1)
    write_wheel(served, 2)
    (tmp_path / "measure.py").write_text("import ruler\ndef evaluate(output): return ruler.VERSION")
    evaluators = {
        name: {
            "python": "measure.py",
            "requirements": [f"ruler=={version}"],
            "examples": [{"given": {"output": ""}, "expect": {"score": version}}],
        }
        for name, version in {"old": 1, "new": 2, "also_new": 2}.items()
    }
    write_config(tmp_path, evaluators)
    before = spanscore("check")
    assert before.returncode == 2
    assert "not installed: ruler==1; run `spanscore install`" in before.stderr
    assert [line.split()[:2] for line in spanscore("install").stdout.splitlines()] == [
        ["installed", "ruler==1"],
        ["installed", "ruler==2"],
    ]
    assert [line.split()[0] for line in spanscore("install").stdout.splitlines()] == ["cached", "cached"]
    after = spanscore("check")
    assert after.returncode == 0, after.stderr
    modes = {stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "cache" / "packages").rglob("*")}
    assert modes == {0o755, 0o644}


def test_a_source_package_is_never_built(tmp_path, served, spanscore):
    project = tmp_path / "ruler-1"
    project.mkdir()
    (project / "pyproject.toml").write_text(
        "[build-system]\nrequires = []\nbuild-backend = 'b'\nbackend-path = ['.']"
    )
    (project / "b.py").write_text(f"open({str(tmp_path / 'built')!r}, 'w')")
    with tarfile.open(served / "ruler-1.tar.gz", "w:gz") as archive:
        archive.add(project, project.name)
    (tmp_path / "measure.py").write_text("import ruler")
    write_config(tmp_path, {"measure": {"python": "measure.py", "requirements": ["ruler"]}})
    done = spanscore("install")
    assert done.returncode == 1
    assert "cannot install ruler" in done.stderr
    assert "wheel" in done.stderr
    assert not (tmp_path / "built").exists()
    assert list((tmp_path / "cache" / "packages").iterdir()) == []


def test_nltk_data_is_downloaded(tmp_path, served, spanscore):
    write_index(served)
    write_stopwords_config(tmp_path)
    assert spanscore("install").returncode == 0
    done = spanscore("check")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"sha256_checksum": "0"}, "does not match the checksum"),
        ({"id": "other"}, "index has no package stopwords"),
        ({"url": "gone.zip"}, "HTTP Error 404"),
        ({"url": "file:stopwords.zip"}, "must start with https://"),
        ({"subdir": ".."}, "not a folder's name"),
    ],
)
def test_a_bad_download_leaves_nothing(tmp_path, served, spanscore, attributes, message):
    write_index(served, **attributes)
    write_stopwords_config(tmp_path)
    done = spanscore("install")
    assert (done.returncode, message in done.stderr) == (1, True), done.stderr
    assert list((tmp_path / "cache" / "nltk_data").iterdir()) == []


COMMIT = "c" * 40


def write_model(served, files, **listed):
    """As the hub lists and serves them: a large file with its SHA-256, and others with their git id."""
    entries = []
    for name, data in files.items():
        (path := served / "lab/tiny/resolve" / COMMIT / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        entry = {"type": "file", "path": name, "size": len(data)}
        entry["oid"] = hashlib.sha1(b"blob %d\0%s" % (len(data), data)).hexdigest()
        large = {"oid": "a pointer's", "lfs": {"oid": hashlib.sha256(data).hexdigest()}}
        entries.append(entry | (large if name.endswith(".bin") else {}) | listed)
    (served / "api/models/lab/tiny/tree").mkdir(parents=True)
    (served / "api/models/lab/tiny/tree" / COMMIT).write_text(json.dumps(entries))


def write_model_config(folder, **model):
    code = "from pathlib import Path\ndef evaluate(output, model): return len(list(Path(model).rglob('*.*')))"
    (folder / "counts.py").write_text(code)
    params = {"model": {"huggingface": "lab/tiny", "revision": COMMIT} | model}
    examples = [{"given": {"output": ""}, "expect": {"score": 2}}]
    write_config(folder, {"counts": {"python": "counts.py", "params": params, "examples": examples}})


def test_a_models_chosen_files_are_fetched_and_can_be_read(tmp_path, served, spanscore):
    write_model(served, {"config.json": b"{}", "onnx/weights.bin": b"12", "other.bin": b"3"})
    write_model_config(tmp_path, files=["*.json", "onnx/*"])
    assert "not installed: the model lab/tiny; run `spanscore install`" in spanscore("check").stderr
    assert spanscore("install").returncode == 0
    done = spanscore("check")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("listed", "model", "message"),
    [
        ({"oid": "0"}, {}, "does not match the checksum"),
        ({"path": "../a.json"}, {}, "outside the model's folder"),
        ({}, {"files": "*.onnx"}, r"no file like \*.onnx"),
        ({}, {"revision": "d" * 40}, "HTTP Error 404"),
        ({}, {"revision": "main"}, "the 40 characters of a commit"),
    ],
)
def test_a_bad_model_leaves_nothing(tmp_path, served, hub, monkeypatch, listed, model, message):
    monkeypatch.setenv("HF_ENDPOINT", hub)
    monkeypatch.setenv("SPANSCORE_CACHE_DIR", str(tmp_path / "cache"))
    write_model(served, {"a.json": b"{}"}, **listed)
    write_model_config(tmp_path, **model)

    def install():
        for folder, (_, put_in) in installs_for(load_config(tmp_path / "spanscore.yaml")).items():
            put_in(folder)

    with pytest.raises((CannotInstall, BadConfig), match=message):
        install()
    assert list(tmp_path.glob("cache/models/*")) == []


def test_a_password_in_a_mirrors_address_is_not_shown(tmp_path, spanscore):
    write_model_config(tmp_path)
    done = spanscore("install", HF_ENDPOINT="http://ann:hunter2@127.0.0.1", no_proxy="*")
    assert "hunter2" not in done.stdout + done.stderr
    assert "cannot hold a user or a password" in done.stderr


def test_a_bad_declaration_is_a_config_error(tmp_path, spanscore):
    write_stopwords_config(tmp_path, data="corpora/stopwords")
    done = spanscore("install")
    assert done.returncode == 2
    assert "spanscore.yaml:3: evaluators.stop: nltk_data: 'corpora/stopwords'" in done.stderr
