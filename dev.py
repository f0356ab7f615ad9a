"""Sets up .venv if need be, then runs one task: `python3 dev.py tour`, `test` or `lint`.

Further arguments go to JupyterLab or pytest. This file needs the standard library alone.
"""

from __future__ import annotations

import ctypes
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
SCRIPTS = VENV / ("Scripts" if os.name == "nt" else "bin")


def cuda_extras() -> list[str]:
    """The bindings must not be newer than the driver."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return []
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    return ["cu13" if version.value >= 13000 else "cu12"]


def run(program: str, *args: str) -> None:
    path = os.pathsep.join([str(SCRIPTS), os.environ.get("PATH", "")])
    command = [str(SCRIPTS / program), *args]
    if status := subprocess.call(command, cwd=ROOT, env={**os.environ, "PATH": path}):
        sys.exit(status)


def install(extra: str) -> None:
    target = f".[{','.join([extra, *cuda_extras()])}]"
    stamp = VENV / f"installed-{extra}"
    wanted = target.encode() + (ROOT / "pyproject.toml").read_bytes()
    if stamp.exists() and stamp.read_bytes() == wanted:
        return
    print(f"Installing {target} into .venv", flush=True)
    if not any(SCRIPTS.glob("pip*")):
        venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    run("python", "-m", "pip", "install", "--quiet", "--editable", target)
    stamp.write_bytes(wanted)


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("gpuprof needs Python 3.11 or later.")
    task, *args = sys.argv[1:] or [""]
    if task == "tour":
        install("lab")
        as_root = ["--allow-root"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
        run("jupyter", "lab", "notebooks/tour.ipynb", *as_root, *args)
    elif task == "test":
        install("dev")
        run("pytest", *args)
    elif task == "lint":
        install("dev")
        run("ruff", "check")
        run("ruff", "format", "--check")
        run("mypy")
        run("lint-imports")
    else:
        sys.exit("usage: python3 dev.py tour | test | lint")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
