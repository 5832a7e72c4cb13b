"""Cuts a module down to what one function needs.

A test module imports pytest and crossrig, and may do work of its own. A device needs none of that.
But a statement such as `np.seterr(all="raise")` may change what any function does, so it stays.
"""

import ast
import re
from collections.abc import Iterator, Sequence

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_TEST_TOOLS = ("crossrig", "pytest", "hypothesis")
_SETTER = re.compile(r"_?(set|seed|register|config|enable|disable|init)")


def slice_for(source: str, name: str) -> str:
    """The statements that define the name, and those that they use. Each keeps its line number."""
    statements = ast.parse(source).body
    module = _Module(statements)
    changes = {each: set(module.changed_by(each)) for each in statements}

    def with_what_they_use(kept: list[ast.stmt], needed: set[str]) -> list[ast.stmt]:
        kept, added = list(kept), kept
        while True:
            needed.update(n.id for x in added for n in ast.walk(x) if isinstance(n, ast.Name))
            if not (added := [x for x in statements if x not in kept and needed & changes[x]]):
                return kept
            kept += added

    first_kept = list(filter(_is_always_needed, statements))
    for statement in filter(module.sets_up_imports, statements):
        names = set[str]()
        with_what_they_use([statement], names)
        if names.isdisjoint(module.test_tools):
            first_kept.append(statement)
    needed = {name}
    kept = with_what_they_use(first_kept, needed)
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


def _run_at_import(node: ast.AST) -> Iterator[ast.AST]:
    """A statement's nodes, without the bodies of functions and of `if __name__ == ...`."""
    match node:
        case ast.If(test=ast.Compare(left=ast.Name(id="__name__"))):
            return
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
            return
    yield node
    for child in ast.iter_child_nodes(node):
        yield from _run_at_import(child)


def _is_always_needed(node: ast.stmt) -> bool:
    if not isinstance(node, ast.ImportFrom):
        return False
    return node.module == "__future__" or node.names[0].name == "*"


class _Module:
    def __init__(self, statements: Sequence[ast.stmt]) -> None:
        self._imported, self.test_tools = set[str](), set[str]()
        for node in (node for each in statements for node in _run_at_import(each)):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    self._imported.add(_bound_by(alias))
                    if (getattr(node, "module", None) or alias.name).startswith(_TEST_TOOLS):
                        self.test_tools.add(_bound_by(alias))
        self._functions = {each.name: each for each in statements if isinstance(each, _Function)}

    def sets_up_imports(self, statement: ast.AST, seen: frozenset[str] = frozenset()) -> bool:
        """Whether it may change the state of an imported module, itself or through a function."""
        for node in _run_at_import(statement):
            match node:
                case ast.Call(func=ast.Name(id=name)) if name in self._functions:
                    body = () if name in seen else self._functions[name].body
                    if any(self.sets_up_imports(each, seen | {name}) for each in body):
                        return True
                case ast.Expr(value=ast.Call(func=callee)) if _root_of(callee) in self._imported:
                    return True
                case ast.Call(func=callee) if _root_of(callee) in self._imported:
                    # As in `old = np.seterr(...)`. Other calls are there for their values.
                    if _SETTER.match(ast.unparse(callee).rpartition(".")[2]):
                        return True
                case ast.Subscript(ctx=ast.Store()) | ast.Attribute(ctx=ast.Store()):
                    if _root_of(node) in self._imported:
                        return True
        return False

    def changed_by(self, node: ast.AST) -> Iterator[str]:
        """The global names that a statement binds, or whose values it may change.

        `TABLE.append(1)` may change TABLE, and so may a decorator or a call of one of the module's
        own functions.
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
        case ast.Subscript(inner) | ast.Attribute(inner) | ast.Call(inner):
            return _root_of(inner)
    return ""
