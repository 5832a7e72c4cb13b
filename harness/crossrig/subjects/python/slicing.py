"""Cuts a module down to what one function needs.

A test module imports pytest and crossrig, and may do work of its own. A device needs none of that.
"""

import ast
from collections.abc import Iterator


def slice_for(source: str, name: str) -> str:
    """The statements that define the name, and those that they use. Each keeps its line number."""
    statements = ast.parse(source).body
    imported = {n for each in statements if _is_import(each) for n in _changed_by(each)}
    needed, kept = {name}, [each for each in statements if _is_always_needed(each)]
    while True:
        added = [
            each
            for each in statements
            if each not in kept and not needed.isdisjoint(_changed_by(each, imported))
        ]
        if not added:
            break
        kept += added
        needed.update(n.id for each in added for n in ast.walk(each) if isinstance(n, ast.Name))
    lines = source.split("\n")
    shown = [""] * len(lines)
    for statement in kept:
        decorators = getattr(statement, "decorator_list", ())
        first = min(node.lineno for node in (statement, *decorators)) - 1
        shown[first : statement.end_lineno] = lines[first : statement.end_lineno]
    return "\n".join(shown)


def _is_import(node: ast.AST) -> bool:
    return isinstance(node, ast.Import | ast.ImportFrom)


def _is_always_needed(node: ast.stmt) -> bool:
    if not isinstance(node, ast.ImportFrom):
        return False
    return node.module == "__future__" or node.names[0].name == "*"


def _changed_by(node: ast.AST, imported: set[str] | None = None) -> Iterator[str]:
    """The global names that a statement binds, or whose values it may change.

    A call such as `TABLE.append(1)` may change TABLE. One such as `np.save(...)` is left out.
    """
    match node:
        case ast.If(test=ast.Compare(left=ast.Name(id="__name__"))):
            return
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            yield node.name
            return
        case ast.Lambda() | ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            return
        case ast.alias():
            yield node.asname or node.name.partition(".")[0]
        case ast.Name(ctx=ast.Store()):
            yield node.id
        case ast.Subscript(ctx=ast.Store()) | ast.Attribute(ctx=ast.Store()):
            yield _root_of(node)
        case ast.Expr(value=ast.Call(func=ast.Attribute() as method)):
            if (root := _root_of(method)) not in (imported or ()):
                yield root
    for child in ast.iter_child_nodes(node):
        yield from _changed_by(child, imported)


def _root_of(node: ast.expr) -> str:
    while isinstance(node, ast.Subscript | ast.Attribute):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""
