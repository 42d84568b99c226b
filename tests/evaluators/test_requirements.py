import re

import pytest

from spanscore.evaluators.environments import Environment, environment_for
from spanscore.evaluators.requirements import declared_requirements
from spanscore.evaluators.source import PythonSource
from spanscore.tasks.evaluator import CannotLoad

APPLICATION = (
    '[project]\ndependencies = ["torch", "app @ file:///app", "pydantic-settings", "pydantic>=2", "PyYAML"]'
)


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("SPANSCORE_CACHE_DIR", str(tmp_path / "cache"))

    def source(code="", files=(), **settings):
        for name, text in {"check.py": code, **dict(files)}.items():
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return PythonSource("check", tmp_path / "check.py", **settings)

    return source


@pytest.mark.parametrize(
    ("code", "files", "listed", "expected"),
    [
        ("", {}, ("Text_Blob [B,a] >= 0.19", "old; python_version < '3'"), ["text-blob[a,b]>=0.19"]),
        ("@reward(requirements=['b', 'a==1'])\ndef f(): ...", {}, ("c",), ["a==1", "b", "c"]),
        ("NEEDS = 'a\\nb'\n@reward(requirements=NEEDS)\ndef f(): ...", {}, (), ["a", "b"]),
        (
            "import a",
            {"requirements.txt": "\ufeff# Pins\r\na==1  # Why\r\n\r\nb\r\nreward_kit\r\n"},
            (),
            ["a==1", "b"],
        ),
        ("import util", {"util.py": "import check, a", "requirements.txt": "a"}, (), ["a"]),
        ("import json, numpy, reward_kit", {"requirements.txt": "-e ."}, (), []),
        ("import a", {"requirements.txt": "-e ."}, ("a",), ["a"]),
        ("if __name__ == '__main__': import a", {"requirements.txt": "a"}, (), []),
        ("import json", {"json.py": "@reward(requirements=['a'])\ndef f(): ..."}, (), []),
        ("import typing_extensions", {"requirements.txt": "-e ."}, (), []),
        ("import json", {"pyproject.toml": "not toml"}, (), []),
        ("import pydantic, yaml", {"pyproject.toml": APPLICATION}, (), ["pydantic>=2", "pyyaml"]),
        ("try: import ujson\nexcept ImportError: pass", {"pyproject.toml": APPLICATION}, (), []),
        ("import a", {"pyproject.toml": "[tool.ruff]"}, (), []),
        ("import a", {"pyproject.toml": "project = 1"}, (), []),
        ("", {}, ("local.tar.gz",), ["local-tar-gz"]),
        ("import opik", {}, ("opik",), ["opik"]),
        ("from opik.evaluation.metrics import Equals", {"requirements.txt": "opik\narize"}, (), ["opik"]),
        (
            "import reward_kit.rewards",
            {"pyproject.toml": "[project]\ndependencies = ['reward-kit']"},
            (),
            ["reward-kit"],
        ),
    ],
)
def test_what_is_declared(source, code, files, listed, expected):
    assert list(declared_requirements(source(code, files, requirements=listed))) == expected


@pytest.mark.parametrize(
    ("code", "files", "expected"),
    [
        ("import yaml", {"app/pyproject.toml": APPLICATION}, ["pyyaml"]),
        ("import yaml", {"app/requirements.txt": "-e .\ntorch\npyyaml==6"}, ["pyyaml==6"]),
        ("import odd_name", {"app/requirements.txt": "a\nb"}, ["a", "b"]),
        ("try: import ujson\nexcept ImportError: pass", {"app/requirements.txt": "-e ."}, []),
        ("import a", {"app/checks/requirements.txt": "a==1", "app/requirements.txt": "a==2"}, ["a==1"]),
        ("import a", {"app/checks/mood/pyproject.toml": "[tool.ruff]", "app/requirements.txt": "a"}, ["a"]),
        ("import a", {"requirements.txt": "a"}, []),
    ],
)
def test_requirements_are_found_above_it_as_far_as_the_configs_folder(tmp_path, code, files, expected):
    (tmp_path / "app/checks/mood").mkdir(parents=True)
    for name, text in (files | {"app/checks/mood/main.py": code}).items():
        (tmp_path / name).write_text(text)
    source = PythonSource("mood", tmp_path / "app/checks/mood/main.py", config_folder=tmp_path / "app")
    assert list(declared_requirements(source)) == expected


@pytest.mark.parametrize(
    "text",
    [
        "--no-binary=:all:",
        "-e .",
        "./here",
        "a --index-url=x",
        "a\n--no-binary a",
        "a @ https://me:hunter2@x.invalid/a.zip",
        "",
    ],
)
def test_only_a_name_and_versions_reach_the_installer(source, text):
    with pytest.raises(CannotLoad, match="is not a package on the index") as raised:
        declared_requirements(source(requirements=(text,)))
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("code", "files", "message"),
    [
        (
            "import a",
            {"requirements.txt": "a\n-r more.txt"},
            "requirements.txt:2: '-r more.txt' is not a package",
        ),
        ("import a", {"requirements.txt": "a".encode("utf-16")}, "save it as UTF-8"),
        ("import a", {"pyproject.toml": "[project"}, "pyproject.toml cannot be read"),
        ("@reward(requirements=compute())\ndef f(): ...", {}, "check.py:1: write `requirements=` as a list"),
    ],
)
def test_a_bad_declaration_is_named(source, code, files, message):
    with pytest.raises(CannotLoad, match=re.escape(message)):
        declared_requirements(source(code, files))


def test_what_is_missing_is_named_and_nothing_is_installed(source, tmp_path):
    with pytest.raises(
        CannotLoad, match="not installed: textblob, nltk data punkt_tab; run `spanscore install`"
    ):
        environment_for(source(requirements=("textblob",), nltk_data=("punkt_tab",)))
    assert not (tmp_path / "cache").exists()


def test_bundled_packages_need_no_install_unless_their_version_differs(source):
    assert environment_for(source(requirements=("numpy>=1",))) == Environment(requirements=("numpy>=1",))
    with pytest.raises(CannotLoad, match="not installed: numpy<1"):
        environment_for(source(requirements=("numpy<1",)))


def test_nltk_data_cannot_name_another_folder(source):
    with pytest.raises(CannotLoad, match="is not an nltk package"):
        environment_for(source(nltk_data=("../..",)))
