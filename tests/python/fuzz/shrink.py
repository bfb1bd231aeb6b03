"""Makes a failing program smaller for as long as it still fails."""

import ast
import time

from fuzz.meaning import constants_of

_PROMISED = (
    "threads",
    "dim",
    "init",
    "op",
    "barrier",
    "forward_thread_fn",
)  # Keywords that calls cannot do without.


def _kernel(module):
    return next(s for s in module.body if isinstance(s, ast.FunctionDef)).body[0]


def _names(node):
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}


def _bodies(module):
    for node in ast.walk(_kernel(module)):
        if isinstance(node, ast.stmt):
            yield from filter(None, (getattr(node, field, None) for field in ("body", "orelse")))


def _is_declaration(statement):
    return isinstance(statement, ast.Assign) and ast.unparse(statement.value).startswith(
        ("T.alloc_", "T.reshape", "T.view")
    )


def _tidy(module):
    """The source without what nothing uses."""
    kernel = _kernel(module)
    used = {n.id for n in ast.walk(kernel) if isinstance(n, ast.Name) and type(n.ctx) is ast.Load}
    for body in list(_bodies(module)):
        body[:] = [s for s in body if not _is_declaration(s) or s.targets[0].id in used]
    function = next(s for s in module.body if isinstance(s, ast.FunctionDef))
    function.args.args = [a for a in function.args.args if a.arg in used]
    used |= _names(function.args)
    constants = constants_of(module)
    for statement in [s for s in module.body if isinstance(s, ast.Assign)]:
        name = statement.targets[0].id
        if name in ("SIZES", "OFFSETS"):
            kept = {key: value for key, value in constants[name].items() if key in used}
            statement.value = ast.parse(repr(kept), mode="eval").body
        elif not name.isupper() and name not in used:
            module.body.remove(statement)
    return ast.unparse(module) + "\n"


# Each of these yields edits of a module: a list, a slice of it, and what to put there.


def _deletions(module):
    for body in _bodies(module):
        places = [i for i, s in enumerate(body) if not _is_declaration(s)]
        for length in (8, 3, 1):
            for end in range(len(places), length - 1, -length):
                span = slice(places[end - length], places[end - 1] + 1)
                yield body, span, [s for s in body[span] if _is_declaration(s)]


def _unwrappings(module):
    for body in _bodies(module):
        for i, statement in enumerate(body):
            inner = getattr(statement, "body", None)
            if isinstance(statement, ast.For) and isinstance(statement.target, ast.Name):
                inner = [ast.parse(f"{statement.target.id} = 0").body[0], *inner]
            for replacement in filter(None, (inner, getattr(statement, "orelse", None))):
                yield body, slice(i, i + 1), replacement
            if isinstance(statement, ast.Expr) and "gemm" in ast.unparse(statement):
                clear = f"T.clear({ast.unparse(statement.value.args[2])})"
                yield body, slice(i, i + 1), ast.parse(clear).body


def _options(module):
    for node in ast.walk(module):
        if isinstance(node, ast.Call):
            for i, keyword in enumerate(node.keywords):
                if keyword.arg not in _PROMISED:
                    yield node.keywords, slice(i, i + 1), []


def _statement_edits(find):
    def candidates(source):
        for number, _ in enumerate(find(ast.parse(source))):
            module = ast.parse(source)
            items, span, replacement = list(find(module))[number]
            items[span] = replacement
            yield ast.unparse(module)

    return candidates


def _simpler_values(node):
    match node:
        case ast.BinOp(a, _, b) | ast.BoolOp(_, [a, b]):
            return [a, b]
        case ast.Call(ast.Attribute(attr="max" | "min" | "abs" | "if_then_else"), arguments):
            return arguments[-2:]
        case ast.Call(
            ast.Attribute(attr="clamp" | "truncdiv" | "truncmod" | "popcount"), arguments
        ):
            return arguments[:1]
        case ast.UnaryOp(_, operand):
            return [operand]
        case ast.Call(ast.Attribute(attr="cast")):
            return [ast.Constant(1)]
    return []


def _rewritings(source):
    """Replaces a piece of text wherever it stands, since sizes and slices' ends go together."""
    module = ast.parse(source)
    edits = {}
    for node in ast.walk(_kernel(module)):
        for simpler in _simpler_values(node):
            edits[ast.unparse(node), ast.unparse(simpler)] = None
    for node in ast.walk(module):
        if isinstance(node, ast.Dict) and node.keys:
            edits[ast.unparse(node), "{}"] = None
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "T.StridedTensor":
            shape, _, dtype = map(ast.unparse, node.args)
            edits[ast.unparse(node), f"T.Tensor({shape}, {dtype})"] = None
    edits |= {(name, str(n)): None for name, n in constants_of(module).get("SIZES", {}).items()}
    launch = _kernel(module).items[0].context_expr
    grid = ", ".join("1" for _ in launch.args)
    edits[ast.unparse(launch), f"T.Kernel({grid}, {ast.unparse(launch.keywords[0])})"] = None
    numbers = {n.value for n in ast.walk(_kernel(module)) if isinstance(n, ast.Constant)}
    for n in sorted((n for n in numbers if type(n) is int and n > 2), reverse=True):
        edits |= {(str(n), str(smaller)): None for smaller in (16, 32, n // 2) if smaller < n}
    for old, new in edits:
        yield ast.unparse(_Replacer(old, new).visit(ast.parse(source)))


class _Replacer(ast.NodeTransformer):
    def __init__(self, old, new):
        self.old, self.new = ast.parse(old, mode="eval").body, new

    def visit(self, node):
        if type(node) is type(self.old) and ast.dump(node) == ast.dump(self.old):
            return ast.parse(self.new, mode="eval").body
        return self.generic_visit(node)


_PASSES = (*map(_statement_edits, (_deletions, _unwrappings, _options)), _rewritings)


def _tidied(candidate):
    try:
        source = _tidy(ast.parse(candidate))
        compile(source, "candidate", "exec")
    except SyntaxError:  # A body is empty, or a `break` has lost its loop.
        return None
    return source


def shrink(source, still_fails, seconds=float("inf")):
    """`still_fails` gets the sources of candidates, and must reject the invalid ones."""
    deadline = time.monotonic() + seconds
    source, before = _tidied(source), None
    tried = {source, None}
    while source != before:
        before = source
        for candidates in _PASSES:
            skip, start = 0, None
            while source != start:
                start = source
                for number, candidate in enumerate(candidates(start)):
                    if time.monotonic() > deadline:
                        return source
                    # Those before the last success have most likely just been rejected.
                    if number < skip or (candidate := _tidied(candidate)) in tried:
                        continue
                    tried.add(candidate)
                    if still_fails(candidate):
                        source, skip = candidate, number
                        break
    return source
