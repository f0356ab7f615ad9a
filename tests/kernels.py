"""Runs notebooks in a real kernel of this interpreter."""

import nbformat
from nbclient import NotebookClient

SIMULATE = "from tests.fakes.gpu import SimulatedGpu\ngpu = SimulatedGpu().start()"


def notebook(*cells):
    spec = {"name": "python3", "display_name": "Python 3", "language": "python"}
    return nbformat.v4.new_notebook(
        cells=[nbformat.v4.new_code_cell(cell) for cell in cells], metadata={"kernelspec": spec}
    )


def execute(book, folder, **options):
    resources = {"metadata": {"path": str(folder)}}
    return NotebookClient(book, timeout=300, resources=resources, **options).execute()


def text(cell):
    return "\n".join(o.get("text") or o.get("data", {}).get("text/plain", "") for o in cell.outputs)
