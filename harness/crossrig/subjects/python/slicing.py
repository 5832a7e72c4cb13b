"""Cuts a module down to what one function needs.

A test module imports pytest and crossrig, and may do work of its own. A device needs none of that.
"""

import ast
from collections.abc import Iterator, Sequence

_Function = ast.FunctionDef | ast.AsyncFunctionDef


def slice_for(source: str, name: str) -> str:
    """The statements that define the name, and those that they use. Each keeps its line number."""
    statements = ast.parse(source).body
    module = _Module(statements)
    changes = {each: set(module.changed_by(each)) for each in statements}
    needed, kept = {name}, [each for each in statements if _is_always_needed(each)]
    while added := [each for each in statements if each not in kept and needed & changes[each]]:
        kept += added
        needed.update(n.id for each in added for n in ast.walk(each) if isinstance(n, ast.Name))
    lines = source.split("\n")
    shown = [""] * len(lines)
    for statement in kept:
        decorators = getattr(statement, "decorator_list", ())
        first = min(node.lineno for node in (statement, *decorators)) - 1
        shown[first : statement.end_lineno] = lines[first : statement.end_lineno]
    for statement in kept:
        if isinstance(statement, ast.Import) and _has_a_line_alone(statement, statements):
            used = [alias for alias in statement.names if _bound_by(alias) in needed]
            shown[statement.lineno - 1] = ast.unparse(ast.Import(used))
    return "\n".join(shown)


def _has_a_line_alone(statement: ast.stmt, statements: Sequence[ast.stmt]) -> bool:
    line = statement.lineno
    on_that_line = [each for each in statements if line in (each.lineno, each.end_lineno)]
    return statement.end_lineno == line and len(on_that_line) == 1


def _bound_by(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _is_import(node: ast.AST) -> bool:
    return isinstance(node, ast.Import | ast.ImportFrom)


def _is_always_needed(node: ast.stmt) -> bool:
    if not isinstance(node, ast.ImportFrom):
        return False
    return node.module == "__future__" or node.names[0].name == "*"


class _Module:
    def __init__(self, statements: Sequence[ast.stmt]) -> None:
        imports = (node for each in statements if _is_import(each) for node in ast.walk(each))
        self._imported = {_bound_by(node) for node in imports if isinstance(node, ast.alias)}
        self._functions = {each.name: each for each in statements if isinstance(each, _Function)}

    def changed_by(self, node: ast.AST) -> Iterator[str]:
        """The global names that a statement binds, or whose values it may change.

        `TABLE.append(1)` may change TABLE, and so may a decorator or a call of one of the module's
        own functions. A call such as `np.save(...)` is left out.
        """
        match node:
            case ast.If(test=ast.Compare(left=ast.Name(id="__name__"))):
                return
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                yield node.name
                for decorator in node.decorator_list:
                    callee = decorator.func if isinstance(decorator, ast.Call) else decorator
                    call = ast.Call(callee, getattr(decorator, "args", []), [])
                    yield from self.changed_by(ast.Expr(call))
                return
            case ast.Lambda() | ast.ListComp() | ast.SetComp() | ast.DictComp():
                return
            case ast.GeneratorExp():
                return
            case ast.alias():
                yield _bound_by(node)
            case ast.Name(ctx=ast.Store()):
                yield node.id
            case ast.Call(func=ast.Name(id=name)) if name in self._functions:
                yield from self._changed_by_call(node, self._functions[name], {name})
        yield from self._changed_in_place(node)
        for child in ast.iter_child_nodes(node):
            yield from self.changed_by(child)

    def _changed_in_place(self, node: ast.AST) -> Iterator[str]:
        match node:
            case ast.Subscript() | ast.Attribute() if not isinstance(node.ctx, ast.Load):
                yield _root_of(node)
            case ast.Expr(value=ast.Call(func=ast.Attribute() as method)):
                if (root := _root_of(method)) not in self._imported:
                    yield root

    def _changed_by_call(self, call: ast.Call, function: _Function, seen: set[str]) -> set[str]:
        """`seen` has the functions that are being followed, so that recursion ends."""
        changed, declared, parameters, assigned = set[str](), set[str](), set[str](), set[str]()
        for node in ast.walk(function):
            changed.update(self._changed_in_place(node))
            match node:
                case ast.Global(names):
                    declared.update(names)
                case ast.arg(name):
                    parameters.add(name)
                case ast.Name(name, ast.Store()):
                    assigned.add(name)
                case ast.Call(ast.Name(name)) if name in self._functions and name not in seen:
                    changed |= self._changed_by_call(node, self._functions[name], seen | {name})
        given = [*call.args, *(keyword.value for keyword in call.keywords)]
        arguments = set(map(_root_of, given)) - self._imported if changed & parameters else set()
        return (changed - parameters - assigned) | declared | arguments


def _root_of(node: ast.expr) -> str:
    """TABLE, for `TABLE[0].rows` and for `TABLE.setdefault(0, []).append`."""
    match node:
        case ast.Name(name):
            return name
        case ast.Subscript(inner) | ast.Attribute(inner) | ast.Call(ast.Attribute(inner)):
            return _root_of(inner)
    return ""
