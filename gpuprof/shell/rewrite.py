"""Rewrites a cell's syntax tree so that it runs inside a measurement.

    a()             with REGIONS.open(...):
    b()     ->          a()
                        REGIONS.keep(b())
                    REGIONS.value()

The user's nodes keep their line numbers, and no name enters their namespace.
"""

from __future__ import annotations

import ast

REGIONS = "get_ipython().meta.gpuprof_regions"
_MAX_TAG = 200


def wrap(
    body: list[ast.stmt], magic: str, flags: str, *, by_line: bool, show_assignment: bool = False
) -> list[ast.stmt]:
    """`show_assignment` stands in for IPython's `last_expr_or_assign`, which cannot see in."""
    before = [node for node in body if _must_come_first(node, body)]
    # IPython compiles statements one by one, which makes a top-level `global` mean nothing.
    rest = [node for node in body if node not in before and not isinstance(node, ast.Global)]
    inside: list[ast.stmt] = []
    for node in rest:
        if node is body[-1] and isinstance(node, ast.Expr):
            inside.append(_statement(node, "keep", node.value))
        else:
            inside.append(node)
            if node is body[-1] and show_assignment and (name := _assigned_name(node)):
                inside.append(_statement(node, "keep", ast.Name(name, ast.Load())))
        if by_line:
            inside.append(_statement(node, "checkpoint", ast.Constant(_tag(node))))

    first_line = ast.Pass(lineno=1, end_lineno=1, col_offset=0, end_col_offset=0)
    opening = _statement(first_line, "open", ast.Constant(magic), ast.Constant(flags)).value
    block = ast.With([ast.withitem(opening)], inside or [first_line])
    return [
        *before,
        ast.fix_missing_locations(ast.copy_location(block, first_line)),
        _statement(first_line, "value"),
    ]


def _statement(at: ast.stmt, method: str, *args: ast.expr) -> ast.Expr:
    function = ast.parse(f"{REGIONS}.{method}", mode="eval").body
    for node in ast.walk(function):
        ast.copy_location(node, at)
    statement = ast.copy_location(ast.Expr(ast.Call(function, list(args), [])), at)
    return ast.fix_missing_locations(statement)


def _must_come_first(node: ast.stmt, body: list[ast.stmt]) -> bool:
    match node:
        case ast.ImportFrom(module="__future__"):
            return True
        case ast.Expr(ast.Constant(str(), kind=None)):  # a docstring, unless it is the cell's value
            return node is body[0] and node is not body[-1]
    return False


def _assigned_name(node: ast.stmt) -> str | None:
    match node:
        case ast.Assign([ast.Name(name)]) | ast.AugAssign(ast.Name(name)):
            return name
        case ast.AnnAssign(ast.Name(name), value=ast.expr()):
            return name
    return None


def _tag(node: ast.stmt) -> str:
    """The statement's line number and first line, with magics as the user typed them."""
    match node:
        case ast.Expr(ast.Call(ast.Attribute(attr="system"), [ast.Constant(str(command))])) if (
            ast.unparse(node).startswith("get_ipython()")
        ):
            text = f"!{command}"
        case ast.Expr(
            ast.Call(
                ast.Attribute(attr="run_line_magic"),
                [ast.Constant(str(name)), ast.Constant(str(line))],
            )
        ):
            text = f"%{name} {line}"
        case _:
            text = next(line for line in ast.unparse(node).splitlines() if line[:1] not in "@")
    return f"{node.lineno}: {text.strip()[:_MAX_TAG]}"
