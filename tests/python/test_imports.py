"""The package's imports go one way. Those within functions or for a type checker count too."""

import ast
import graphlib
from pathlib import Path

import tilewright

# Each part of the package imports only from the lines above its own.
LAYERS = """
    _devices _errors _inspection _log _options _settings _torch_tensors _tracebacks _version math
    _arrays _targets testing
    _tensors language
    _callable _traces primitives
    _compare _supply
    profiler utils
    _kernel
    _export _jit loops ops
    _custom_ops autotuner backend comm layout
    __init__ compat
    _commands
    _cli
    __main__
"""

ROOT = Path(tilewright.__file__).parent
MODULES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path}:{node.lineno} has a relative import"
            for name in (f"{node.module}.{alias.name}" for alias in node.names):
                yield name if name in MODULES or name == "tilewright._native" else node.module


IMPORTS = {module: MODULES.keys() & imports_of(path) for module, path in MODULES.items()}


def part_of(module):
    return f"{module}.__init__".split(".")[1]


def test_no_modules_import_each_other():
    assert len(list(graphlib.TopologicalSorter(IMPORTS).static_order())) == len(MODULES)


def test_each_part_imports_only_from_lower_layers():
    layer = {part: at for at, line in enumerate(LAYERS.splitlines()) for part in line.split()}
    assert layer.keys() == set(map(part_of, MODULES))
    upward = [
        f"{module} imports {other}"
        for module, others in IMPORTS.items()
        for other in others
        if part_of(other) != part_of(module) and layer[part_of(other)] >= layer[part_of(module)]
    ]
    assert upward == []
