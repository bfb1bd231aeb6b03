"""Rewrites a function so that running it traces a program.

Control flow and assignments become calls of a `Statements` object, which the new function takes
as an added first parameter. Nested functions, classes and everything else stay plain Python.
"""

import ast
import functools
import itertools
import sys
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any, NoReturn, cast

from tilewright import _native
from tilewright._errors import CompileError
from tilewright.language._files import note_rewritten
from tilewright.language._source import Source, parse
from tilewright.language._uses import mentions

_SELF = "_tw_"


def _load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _call(method: str, *arguments: Any, on: str = _SELF) -> ast.Call:
    values: list[Any] = [a if isinstance(a, ast.AST) else ast.Constant(a) for a in arguments]
    return ast.Call(ast.Attribute(_load(on), method, ast.Load()), values, [])


def _set(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value, lineno=0)


def _delayed(value: ast.expr) -> ast.Lambda:
    return ast.Lambda(ast.arguments([], [], None, [], [], None, []), value)


def _names_in(target: ast.expr | None) -> tuple[str, ...]:
    if isinstance(target, ast.Tuple | ast.List):
        return tuple(name for item in target.elts for name in _names_in(item))
    return (target.id,) if isinstance(target, ast.Name) else ()


def _step(node: ast.AST) -> str | tuple[object] | None:
    """The attribute that an expression takes, or the constant key in a tuple."""
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
        return (node.slice.value,)
    return node.attr if isinstance(node, ast.Attribute) else None


def _has_call(node: ast.AST) -> bool:
    return any(isinstance(each, ast.Call) for each in ast.walk(node))


def _mangle(function: ast.FunctionDef, code: CodeType) -> None:
    """Gives private attributes the names that they have within their class."""
    names = mentions(code).uses.attributes
    for node in ast.walk(function):
        if isinstance(node, ast.Attribute) and node.attr[:2] == "__" and node.attr not in names:
            node.attr = next((name for name in names if name.endswith(node.attr)), node.attr)


def _rebinding(names: list[str]) -> ast.expr:
    call = _call("rebind")
    call.keywords = [ast.keyword(name, _load(name)) for name in dict.fromkeys(names)]
    return call


def _captures(pattern: ast.pattern) -> list[str]:
    names = (
        getattr(node, "name", None) or getattr(node, "rest", None) for node in ast.walk(pattern)
    )
    return list(filter(None, names))


def _comparison(a: ast.expr, op: ast.cmpop, b: ast.expr) -> ast.expr:
    if not isinstance(op, ast.In | ast.NotIn | ast.Is | ast.IsNot):
        return ast.Compare(a, [op], [b])
    test = _call("contains" if isinstance(op, ast.In | ast.NotIn) else "identical", a, b)
    return _call("negation", test) if isinstance(op, ast.NotIn | ast.IsNot) else test


class _Truths(ast.NodeTransformer):
    def visit_MatchSingleton(self, node: ast.MatchSingleton) -> ast.pattern:
        if node.value is None:
            return node
        kind = ast.Attribute(_load(_SELF), str(node.value).lower(), ast.Load())
        return ast.copy_location(ast.MatchClass(kind, [], [], []), node)


def _place(node: Any, origin: Any) -> None:
    """Lays the new nodes in a tree at the start of the node that they came from."""
    if "lineno" in node._attributes:
        if getattr(node, "lineno", 0):
            return
        node.lineno = node.end_lineno = origin.lineno
        node.col_offset = node.end_col_offset = origin.col_offset
    for child in ast.iter_child_nodes(node):
        _place(child, origin)


class _Rewriter(ast.NodeTransformer):
    def __init__(self, code: CodeType) -> None:
        self._filename = code.co_filename
        self._parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        self._is_method = "__class__" in code.co_freevars and code.co_argcount > 0
        self._untracked: set[str] = set()  # The names of a lambda or a comprehension.
        self._loop: str | None = None  # The innermost, unless that is a `while`.
        self._temporaries = (f"{_SELF}{n}" for n in itertools.count())

    def visit(self, node: ast.AST) -> Any:
        result = super().visit(node)
        if isinstance(node, ast.stmt | ast.expr):
            for new in result if isinstance(result, list) else [result]:
                _place(new, node)
        return result

    def body(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        results = map(self.visit, statements)
        flat = [s for result in results for s in (result if isinstance(result, list) else [result])]
        return flat or [ast.Pass()]

    def _refuse(self, node: ast.stmt | ast.expr, what: str) -> NoReturn:
        raise CompileError(f"{what} cannot be used in a kernel", self._filename, node.lineno)

    def _define(
        self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
    ) -> list[ast.stmt]:
        return [node, ast.Expr(_rebinding([node.name]))]

    visit_FunctionDef = visit_AsyncFunctionDef = visit_ClassDef = _define

    def _import(self, node: ast.Import | ast.ImportFrom) -> list[ast.stmt]:
        names = [each.asname or each.name.partition(".")[0] for each in node.names]
        return [node, ast.Expr(_rebinding(names))]

    visit_Import = visit_ImportFrom = _import

    # Expressions.

    def _visit_path(self, node: ast.expr, is_target: bool = False) -> ast.expr:
        """A name, with the attributes and constant keys that are taken of it."""
        path: list[object] = []
        holder, root = None, node
        while (step := _step(root)) is not None:
            holder, root, path = root, root.value, [step, *path]  # type: ignore[attr-defined]
        if not isinstance(root, ast.Name):
            is_step = isinstance(node, ast.Attribute | ast.Subscript)
            return cast(ast.expr, self.generic_visit(node) if is_step else self.visit(node))
        if not isinstance(root.ctx, ast.Load) or root.id in self._untracked:
            return node
        read = _call(
            "read", root.id, root, *([tuple(path), is_target] if path or is_target else [])
        )
        _place(read, root)
        if holder is None:
            return read
        holder.value = read  # type: ignore[attr-defined]
        return node

    visit_Name = visit_Attribute = visit_Subscript = _visit_path

    def _visit_inner_scope(self, node: ast.AST) -> ast.AST:
        own = {n.arg for n in ast.walk(node) if isinstance(n, ast.arg)}
        loops = (n for n in ast.walk(node) if isinstance(n, ast.comprehension))
        own.update(name for loop in loops for name in _names_in(loop.target))
        outer, self._untracked = self._untracked, self._untracked | own
        self.generic_visit(node)
        self._untracked = outer
        return node

    visit_Lambda = visit_GeneratorExp = _visit_inner_scope
    visit_ListComp = visit_SetComp = visit_DictComp = _visit_inner_scope

    def visit_NamedExpr(self, node: ast.NamedExpr) -> NoReturn:
        self._refuse(node, "':='")

    def visit_Yield(self, node: ast.Yield | ast.YieldFrom) -> NoReturn:
        self._refuse(node, "'yield'")

    visit_YieldFrom = visit_Yield

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        method = "both" if isinstance(node.op, ast.And) else "either"
        values: list[ast.expr] = [self.visit(value) for value in node.values]
        return functools.reduce(lambda rest, a: _call(method, a, _delayed(rest)), reversed(values))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        return _call("negation", node.operand) if isinstance(node.op, ast.Not) else node

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        may_store = _has_call(node.right)
        self.generic_visit(node)
        node.left = _call("operand", node.left) if may_store else node.left
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if getattr(node.func, "id", None) == "super" and not node.args and self._is_method:
            node.args = [_load("__class__"), _load(self._parameters[0])]
            for argument in node.args:
                _place(argument, node)
        return self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        self.generic_visit(node)
        return _call("choose", node.test, _delayed(node.body), _delayed(node.orelse))

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        last = node.comparators[-1]
        if isinstance(node.ops[-1], ast.In | ast.NotIn) and isinstance(last, ast.Set):
            node.comparators[-1] = _call("members", *last.elts)
        if len(node.ops) == 1:
            return _comparison(node.left, node.ops[0], node.comparators[0])
        names = ast.arguments([], [ast.arg("a"), ast.arg("b")], None, [], [], None, [])
        links = [
            ast.Tuple(
                [ast.Lambda(names, _comparison(_load("a"), op, _load("b"))), _delayed(right)],
                ast.Load(),
            )
            for op, right in zip(node.ops, node.comparators, strict=True)
        ]
        return _call("chain", node.left, *links)

    # Assignments.

    def _store(self, target: ast.expr, value: ast.expr, how: str = "assign") -> list[ast.stmt]:
        if isinstance(target, ast.Name):
            return [_set(target.id, _call(how, target.id, value))]
        if isinstance(target, ast.Subscript):
            container = _call("container", self._visit_path(target.value, is_target=True))
            place = ast.Subscript(container, self.visit(target.slice), ast.Store())
            return [ast.Assign([place], value, lineno=0)]
        if not isinstance(target, ast.Tuple | ast.List):
            self._refuse(target, "an attribute or a starred name as the target of an assignment")
        parts = [next(self._temporaries) for _ in target.elts]
        unpacked = ast.Tuple([ast.Name(part, ast.Store()) for part in parts], ast.Store())
        statements: list[ast.stmt] = [ast.Assign([unpacked], value, lineno=0)]
        for item, part in zip(target.elts, parts, strict=True):
            statements += self._store(item, _load(part), how)
        return statements

    def visit_Assign(self, node: ast.Assign) -> list[ast.stmt]:
        first = node.targets[0]
        value = self.visit(node.value)
        start = ast.Expr(_call("expect", first.id if isinstance(first, ast.Name) else None))
        if len(node.targets) == 1 and not isinstance(first, ast.Tuple | ast.List):
            return [start, *self._store(first, value)]
        if isinstance(first, ast.Tuple) and isinstance(value, ast.Tuple):
            for i, (target, item) in enumerate(zip(first.elts, value.elts, strict=False)):
                if isinstance(target, ast.Name) and not isinstance(item, ast.Starred):
                    value.elts[i] = ast.BoolOp(ast.Or(), [_call("name_next", target.id), item])
        frozen = next(self._temporaries)
        statements = [start, _set(frozen, _call("freeze", value, _names_in(first)))]
        for target in node.targets:
            statements += self._store(target, _load(frozen))
        return statements

    def visit_AugAssign(self, node: ast.AugAssign) -> list[ast.stmt]:
        if isinstance(node.target, ast.Subscript):
            self._visit_path(node.target)
            node.target.value = _call("container", node.target.value)
            node.value = self.visit(node.value)
            return [node]
        if not isinstance(node.target, ast.Name):
            self._refuse(node, "an attribute as the target of an assignment")
        name, result = node.target.id, next(self._temporaries)
        old = _call("read", name, _load(name))
        return [
            _set(result, _call("operand", old) if _has_call(node.value) else old),
            ast.AugAssign(ast.Name(result, ast.Store()), node.op, self.visit(node.value)),
            *self._store(node.target, _load(result)),
        ]

    def visit_AnnAssign(self, node: ast.AnnAssign) -> list[ast.stmt]:
        if node.value is not None:
            return self.visit_Assign(ast.Assign([node.target], node.value, lineno=node.lineno))
        if not isinstance(node.target, ast.Name) or node.target.id not in self._parameters:
            return []
        name = node.target.id
        return [_set(name, _call("annotate", name, _load(name), self.visit(node.annotation)))]

    def visit_Nonlocal(self, node: ast.Nonlocal) -> list[ast.stmt]:
        return [node, *(ast.Expr(_call("adopt", name, _load(name))) for name in node.names)]

    def visit_Global(self, node: ast.Global) -> NoReturn:
        self._refuse(node, "'global'")

    # Control flow. No branch becomes a `with`, of which Python can nest only twenty.

    def _loop_body(self, loop: str | None, statements: list[ast.stmt]) -> list[ast.stmt]:
        outer, self._loop = self._loop, loop
        body = self.body(statements)
        self._loop = outer
        return body

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        branch = next(self._temporaries)
        return [
            _set(branch, _call("branch", self.visit(node.test))),
            ast.If(_call("then", on=branch), self.body(node.body), []),
            ast.If(_call("otherwise", on=branch), self.body(node.orelse), []),
            ast.Expr(_call("end", on=branch)),
        ]

    def visit_For(self, node: ast.For) -> list[ast.stmt]:
        if node.orelse:
            self._refuse(node, "the 'else' of a loop")
        calls_name = isinstance(node.iter, ast.Call) and isinstance(node.iter.func, ast.Name)
        space = self.visit(node.iter)
        if calls_name:
            space.func = _call("loop_maker", space.func)
            _place(space.func, space)
        loop, item = next(self._temporaries), next(self._temporaries)
        iterations = _call(
            "iterations", _names_in(node.target), not isinstance(node.target, ast.Name), on=loop
        )
        body = self._store(node.target, _load(item), "bind") + self._loop_body(loop, node.body)
        return [
            _set(loop, _call("loop", space)),
            ast.For(ast.Name(item, ast.Store()), iterations, body, [], lineno=0),
            ast.Expr(_call("end", on=loop)),
        ]

    def visit_While(self, node: ast.While) -> list[ast.stmt]:
        if node.orelse:
            self._refuse(node, "the 'else' of a loop")
        return [
            ast.Expr(_call("begin_while")),
            ast.If(
                _call("test_while", self.visit(node.test)), self._loop_body(None, node.body), []
            ),
            ast.Expr(_call("end_while")),
        ]

    def _jump(self, node: ast.Break | ast.Continue) -> ast.stmt:
        jump = _call("jump", isinstance(node, ast.Break), on=self._loop or _SELF)
        return ast.If(jump, [node], []) if self._loop else ast.Expr(jump)

    visit_Break = visit_Continue = _jump

    def visit_With(self, node: ast.With) -> ast.stmt:
        items: list[ast.withitem] = []
        bindings: list[ast.stmt] = []
        for item in node.items:
            target, result = item.optional_vars, next(self._temporaries)
            unpacked = isinstance(target, ast.Tuple | ast.List)
            manager = _call("manager", self.visit(item.context_expr), _names_in(target), unpacked)
            items.append(ast.withitem(manager, ast.Name(result, ast.Store())))
            if target is not None:
                bindings += self._store(target, _load(result), "bind")
        return ast.With(items, bindings + self.body(node.body), lineno=0)

    def visit_Try(self, node: ast.Try) -> list[ast.stmt]:
        depth = next(self._temporaries)
        self.generic_visit(node)
        for handler in node.handlers:
            handler.body.insert(0, ast.Expr(_call("require_depth", _load(depth))))
            _place(handler.body[0], handler)
        return [_set(depth, _call("depth")), node]

    def visit_Return(self, node: ast.Return) -> ast.stmt:
        return ast.Return(_call("leave", node.value and self.visit(node.value)))

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        message = self.visit(node.msg) if node.msg else None
        text = _delayed(message or ast.Constant(ast.unparse(node.test)))
        return ast.Assert(_call("holds", self.visit(node.test), text), message)

    def visit_Match(self, node: ast.Match) -> ast.AST:
        node.subject = self.visit(node.subject)
        for case in node.cases:
            guards = [_rebinding(_captures(case.pattern))]
            guards += [self.visit(case.guard)] if case.guard else []
            case.guard = ast.BoolOp(ast.And(), guards) if case.guard else guards[0]
            case.pattern = _Truths().visit(case.pattern)
            case.body = self.body(case.body)
        return node


def _rewritten_tree(text: str, code: CodeType) -> ast.FunctionDef:
    function = parse(text, code)
    _mangle(function, code)
    function.body = _Rewriter(code).body(function.body)
    function.decorator_list, function.returns = [], None
    signature = function.args
    signature.defaults, signature.kw_defaults = [], [None] * len(signature.kwonlyargs)
    for argument in ast.walk(signature):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    signature.posonlyargs.insert(0, ast.arg(_SELF))
    return function


@functools.lru_cache(maxsize=256)
def _print_once(filename: str, text: str, code: CodeType) -> None:
    heading = f"== {code.co_name}, rewritten from {filename}:{code.co_firstlineno} =="
    rewritten = ast.unparse(ast.fix_missing_locations(_rewritten_tree(text, code)))
    print(heading, rewritten, "", sep="\n", file=sys.stderr)


@functools.lru_cache(maxsize=256)
def _rewritten_code(
    filename: str, text: str, code: CodeType, captured: tuple[str, ...]
) -> CodeType:
    # Only inside another function does it get free variables. It is never bound to its own name.
    function = _rewritten_tree(text, code)
    function.name = _SELF + "function"
    vars(function).update(type_params=[])
    module: Any = ast.parse(f"def outer({', '.join(captured)}): pass")
    module.body[0].body = [function]
    result = compile(ast.fix_missing_locations(module), filename, "exec", dont_inherit=True)
    for _ in range(2):
        result = next(item for item in result.co_consts if isinstance(item, CodeType))
    return result.replace(co_name=code.co_name)


def rewrite(source: Source) -> Callable[..., Any]:
    """The function in its traceable form. It has no defaults, so every argument must be given."""
    if _native.settings().print_after_preprocessor:
        _print_once(source.code.co_filename, source.text, source.code)
    source.note_annotations()
    code = _rewritten_code(source.code.co_filename, source.text, source.code, tuple(source.cells))
    note_rewritten(code, source.code)
    closure = tuple(source.cells[name] for name in code.co_freevars)
    return FunctionType(code, source.func.__globals__, closure=closure)
