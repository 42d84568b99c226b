"""The product as users install it: outside the checkout, and with none of the development tools."""

import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

ROOT = Path(__file__).parents[1]


def uv(*arguments):
    subprocess.run([find_uv_bin(), "--quiet", *arguments], check=True)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs(tmp_path, source):
    if source == "wheel":
        uv("build", "--wheel", "--out-dir", tmp_path, ROOT)
    elif not (ROOT / ".git").exists():
        pytest.skip("this is no git checkout")
    package = next(tmp_path.glob("*.whl"), f"git+{ROOT.as_uri()}")
    uv("venv", "--python", sys.executable, tmp_path / "env")
    uv("pip", "install", "--python", tmp_path / "env", "--constraint", ROOT / "constraints.txt", package)
    command = [tmp_path / "env" / "bin" / "spanscore", "demo", "--duration", "3"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "scored, mean" in result.stdout
