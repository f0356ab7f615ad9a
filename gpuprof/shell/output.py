"""Shows a record below the cell, once."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpuprof.records.views import Shown


def show(shell: Any, record: Shown) -> None:
    """Like `display`, without the time that it spends trying a dozen formatters."""
    bundle = {"text/plain": repr(record)}
    if "text/html" in shell.display_formatter.active_types:
        bundle["text/html"] = record._repr_html_()
    shell.display_pub.publish(data=bundle, metadata={})


def will_display(shell: Any, magic: str) -> bool:
    """Whether IPython is going to show the value of the magic that is running, as Out[n]."""
    execution = shell.displayhook.exec_result
    if execution is None or shell.ast_node_interactivity == "none" or shell.displayhook.quiet():
        return False
    cell: str = execution.info.raw_cell.strip()
    if cell.count(f"%{magic}") != 1:  # we could not tell which use this is
        return False
    return cell.startswith(f"%%{magic}") or cell.rpartition("\n")[2].startswith(f"%{magic}")
