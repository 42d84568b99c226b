"""`make bench`: the daemon against the baseline. `make bench ARGS=all`: every part, in about an hour."""

import subprocess
import sys

PARTS = (
    "headline",
    "reading",
    "shapes",
    "operation",
    "overflow",
    "windows",
    "judges",
    "commands",
    "decisions",
    "reports",
    "sandbox",
    "offline",
)

part, *options = sys.argv[1:] or ["headline"]
if part not in (*PARTS, "all"):
    sys.exit(f"choose all, or one of {', '.join(PARTS)}")
for name in PARTS if part == "all" else [part]:
    print(f"\n== {name}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *options], check=True)
