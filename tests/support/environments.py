"""Virtual environments for outside products whose dependencies clash with ours."""

import subprocess
import sys


def python_with(folder, *requirements):
    python, uv = folder / "bin" / "python", [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--python", sys.executable, folder], check=True)
    subprocess.run([*uv, "pip", "install", "--python", python, *requirements], check=True)
    return python
