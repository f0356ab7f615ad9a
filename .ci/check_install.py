"""Checks an installed wheel against the checkout, and uses it as a new user would.

`python3 dev.py wheel` runs this with a fresh environment's Python, in a folder to write into.
"""

from __future__ import annotations

import shutil
import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path

import nbformat
from nbclient import NotebookClient

ROOT = Path(__file__).resolve().parents[1]
WHEEL = distribution("jupyter-gpuprof")


def is_source(path: Path) -> bool:
    return not any(part == "__pycache__" or part.startswith(".") for part in path.parts)


def check_contents() -> None:
    """The whole package, with its templates, scripts and kernels, and nothing else."""
    package = {path.relative_to(ROOT) for path in (ROOT / "gpuprof").rglob("*") if path.is_file()}
    wanted = set(filter(is_source, package))
    installed = {Path(file) for file in WHEEL.files or () if ".dist-info" not in file.parts[0]}
    found = set(filter(is_source, installed))
    faults = [f"The wheel lacks {path}" for path in sorted(wanted - found)]
    faults += [f"The wheel should not hold {path}" for path in sorted(found - wanted)]
    if faults:
        sys.exit("\n".join(faults))
    print(f"The wheel holds the package's {len(found)} files, and no others.")


def check_command(argument: str, expected: str, statuses: tuple[int, ...] = (0,)) -> None:
    program = shutil.which("gpuprof", path=Path(sys.executable).parent)
    if program is None:
        sys.exit("The wheel installs no gpuprof command.")
    child = subprocess.run([program, argument], capture_output=True, text=True, timeout=120)
    if child.returncode not in statuses or expected not in child.stdout:
        sys.exit(f"gpuprof {argument} gave {child.returncode}:\n{child.stdout}{child.stderr}")
    print(f"gpuprof {argument} runs.")


def check_tour() -> None:
    folder = shutil.copytree(ROOT / "notebooks", "notebooks")
    tour = nbformat.read(Path(folder, "tour.ipynb"), 4)
    # A user's own kernel named python3 could otherwise stand in for this environment's.
    same_python = f"import sys\nassert sys.prefix == {sys.prefix!r}, sys.prefix"
    tour.cells.insert(0, nbformat.v4.new_code_cell(same_python))
    NotebookClient(tour, timeout=300, resources={"metadata": {"path": folder}}).execute()
    # IPython shows a failure to draw a result as an output, and lets the cell succeed.
    for cell in tour.cells:
        for output in cell.get("outputs", ()):
            if output.output_type == "error":
                sys.exit("\n".join([cell.source, *output.traceback]))
    print("The tour runs.")


if __name__ == "__main__":
    check_contents()
    check_command("--version", WHEEL.version)
    check_command("doctor", "CUPTI", statuses=(0, 1))  # 1 says that there is no driver
    check_tour()
