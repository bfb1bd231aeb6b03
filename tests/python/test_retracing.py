"""A jit function follows all that its trace has read, and is the code that was imported."""

import gc
import importlib.util
import pickle
import sys
import textwrap
import weakref

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as T

X = np.arange(1, 9, dtype="int32")

HEAD = """\
import collections, dataclasses, enum, functools, operator, os, sys, types
import numpy as np
import tilewright as tw
import tilewright.language as T
TRACES, given = [], None
class Box:
    shared = 2
    def __init__(self, n=2):
        self.n = n
    def get(self):
        return self.n
    @property
    def twice(self):
        return self.n
"""

EAGER = """
@tw.jit(target="sim")
def scale(x: T.Tensor(8, "int32"), given, tile=8):
    y = T.empty(8, "int32")
    with T.Kernel(1):
        TRACES.append(1)
        for i in T.Parallel(tile):
            y[i] = x[i] * ({gain})
    return y
run = lambda x: scale(x, given)
"""

LAZY = """
@tw.jit(out_idx=-1, target="sim")
def make(given):
    @T.prim_func
    def scale(x: T.Tensor(8, "int32"), y: T.Tensor(8, "int32")):
        with T.Kernel(1):
            TRACES.append(1)
            for i in T.Parallel(8):
                y[i] = x[i] * ({gain})
    return scale
run = lambda x: make(given)(x)
"""

TUNED = EAGER.replace("@tw.jit", "@tw.autotune(configs=[{{'tile': 8}}], warmup=0, rep=0)\n@tw.jit")

# What is set up, an expression that is 2, and a statement that makes it 3.
CHANGES = [
    ("G = 2", "G", "G = 3"),
    ("", "abs(-2)", "abs = lambda n: 3"),
    ("G = {'a': [2]}", "G['a'][0]", "G['a'][0] = 3"),
    ("G = {}", "G.get('a', 2)", "G['a'] = 3"),
    ("G = [1, 1]", "sum(G)", "G.append(1)"),
    ("G = {1, 2}", "len(G)", "G.add(5)"),
    ("G = collections.deque([2, 3])", "G[0]", "G.rotate()"),
    ("G = collections.OrderedDict({2: 0, 3: 0})", "next(iter(G))", "G.move_to_end(2)"),
    ("G = collections.UserDict(a=2)", "G['a']", "G['a'] = 3"),
    ("G = collections.ChainMap({}, {'a': 2})", "G['a']", "G.maps[1]['a'] = 3"),
    ("D = {'a': 2}\nG = types.MappingProxyType(D)", "G['a']", "D['a'] = 3"),
    ("G = np.array([1, 2])", "G[1]", "G[1] = 3"),
    ("G = np.zeros(2)", "G.shape[0]", "G = np.zeros(3)"),
    ("G = Box()", "G.n", "G.n = 3"),
    ("G = Box()", "G.get()", "G.n = 3"),
    ("G = Box()", "G.get()", "G.get = lambda: 3"),
    ("G = Box()", "G.get()", "Box.get = lambda self: 3"),
    ("G = Box().get", "G()", "G.__self__.n = 3"),
    ("G = Box()", "G.twice", "G.n = 3"),
    ("G = Box()", "G.shared", "Box.shared = 3"),
    ("", "Box().shared", "Box.shared = 3"),
    ("", "Box().n", "Box.__init__.__defaults__ = (3,)"),
    ("G = Box()", "getattr(G, 'n')", "G.n = 3"),
    ("G = Box()", "getattr(G, 'm', 2)", "G.m = 3"),
    ("G, f = Box(), operator.attrgetter('n')", "f(G)", "G.n = 3"),
    ("G = Box()\nf = lambda name: getattr(G, name)", "f('n')", "G.n = 3"),
    ("G = Box()\nf = lambda o, name: getattr(o, name)", "f(G, 'n')", "G.n = 3"),
    ("import copy\nG = Box()", "copy.copy(G).n", "G.n = 3"),
    ("G = 2", "globals()['G']", "G = 3"),
    ("G = types.ModuleType('g')\nG.n = 2", "G.n", "G.n = 3"),
    ("G = 2\ndef f():\n  return G\ndef g():\n  return f()", "g()", "G = 3"),
    ("def f():\n  return 2", "f()", "f.__code__ = (lambda: 3).__code__"),
    ("def f():\n  return f.n\nf.n = 2", "f()", "f.n = 3"),
    ("def f(v=[2]):\n  return v[0]", "f()", "f.__defaults__[0][0] = 3"),
    ("G = 2\n@T.macro\ndef f():\n  return G", "f()", "G = 3"),
    ("G = [2]\nf = functools.partial(sum, G)", "f()", "G[0] = 3"),
    ("f = (lambda n: lambda: n)(2)", "f()", "f.__closure__[0].cell_contents = 3"),
    ("def f():\n  from settings_ import n\n  return n", "f()", "sys.modules['settings_'].n = 3"),
    ("", "int(os.environ['GAIN_'])", "os.environ['GAIN_'] = '3'"),
    ("", "int(os.getenv('GAIN_', '0'))", "os.environ['GAIN_'] = '3'"),
    ("f = lambda name: os.environ.get(name)", "int(f('GAIN_'))", "os.environ['GAIN_'] = '3'"),
    ("given = Box()", "given.n", "given.n = 3"),
    ("given = (Box(),)", "given[0].get()", "given[0].n = 3"),
    ("given = Box(np.array([2]))", "given.n.sum()", "given.n[0] = 3"),
    ("given = types.SimpleNamespace(n=2)", "given.n", "given.n = 3"),
    ("G = 2\ngiven = lambda: G", "given()", "G = 3"),
    ("given = Box", "given.shared", "Box.shared = 3"),
    ("class S:\n  __slots__ = 'n',\ngiven = S()\ngiven.n = 2", "given.n", "given.n = 3"),
    ("class S(Box):\n  def get(self):\n    return super().get()\nG = S()", "G.get()", "G.n = 3"),
    ("class S:\n  def __getattr__(self, k):\n    return N\nG, N = S(), 2", "G.n", "N = 3"),
    ("class S:\n  def __getattr__(s, k):\n    return lambda: N\nG, N = S(), 2", "G.n()", "N = 3"),
    ("class S(Box):\n  def __call__(self):\n    return self.n\nG = S()", "G()", "G.n = 3"),
    ("class S:\n  @classmethod\n  def f(c):\n    return c.n\nS.n = 2", "S.f()", "S.n = 3"),
    ("class S:\n  @staticmethod\n  def f():\n    return G\nG = 2", "S.f()", "G = 3"),
    ("class S:\n  f = staticmethod(lambda: 2)", "S.f()", "S.f = lambda: 3"),
    ("class S:\n  f = classmethod(lambda c: 2)", "S.f()", "S.f = lambda: 3"),
    ("class E(enum.Enum):\n  A = [2]\ngiven = E.A", "given.value[0]", "E.A.value[0] = 3"),
    (
        "@dataclasses.dataclass(frozen=True)\nclass S:\n  n: object\ngiven = S(1)",
        "2 + isinstance(given.n, float)",
        "given = S(1.0)",
    ),
    (
        "@dataclasses.dataclass\nclass S:\n  n: int\nG = S(2)",
        "dataclasses.astuple(G)[0]",
        "G.n = 3",
    ),
    ("given = operator.floordiv", "given(5, 2)", "given = operator.sub"),
    ("given = Box().get", "given()", "given = Box(3).get"),
    ("given = {'a': 2}.get", "given('a')", "given.__self__['a'] = 3"),
    ("given = range(2)", "len(given)", "given = range(3)"),
    ("given = {'a': [2]}", "given['a'][0]", "given['a'][0] = 3"),
    ("import decimal\ngiven = decimal.Decimal(2)", "int(given)", "given += 1"),
    (
        "import pathlib\ngiven = pathlib.Path('2')",
        "int(given.name)",
        "given = given.with_name('3')",
    ),
    ("import tqdm\ntqdm.n_ = 2", "tqdm.n_", "tqdm.n_ = 3"),
    ("given = np.float32(0)", "2 + bool(np.signbit(given))", "given = -given"),
]


@pytest.fixture
def imported(tmp_path, monkeypatch):
    def load(text, name="kernels_"):
        path = tmp_path / f"{name}.py"
        path.write_text(textwrap.dedent(text))
        spec = importlib.util.spec_from_file_location(name, path)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, name, module)
        spec.loader.exec_module(module)
        return module

    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    return load


def assert_gain(module, gain, traces=1):
    before = len(module.TRACES)
    np.testing.assert_array_equal(module.run(X), X * gain)
    after = len(module.TRACES)
    np.testing.assert_array_equal(module.run(X), X * gain)
    assert bool(after - before) == bool(traces) and len(module.TRACES) == after


@pytest.mark.parametrize(("setup", "gain", "change"), CHANGES)
def test_a_change_is_followed(imported, monkeypatch, setup, gain, change):
    monkeypatch.setenv("GAIN_", "2")
    imported("n = 2", "settings_")
    module = imported(HEAD + setup + EAGER.format(gain=gain))
    assert_gain(module, 2)
    exec(change, vars(module))
    assert_gain(module, 3)


@pytest.mark.parametrize("style", [EAGER, LAZY, TUNED], ids=["eager", "lazy", "tuned"])
def test_each_style_follows_changes_and_remembers_earlier_states(imported, style):
    module = imported(HEAD + "G, given = 1, Box()" + style.format(gain="G * given.n"))
    for module.G, module.given.n, traces in [(1, 2, 1), (3, 2, 1), (3, 5, 1), (1, 2, 0)]:
        assert_gain(module, module.G * module.given.n, traces)


@pytest.mark.parametrize(
    ("setup", "gain", "change"),
    [
        ("G = Box()", "G.get()", "G.step = 1"),
        ("given = Box()\ngiven.step = 0\nf = lambda b: b.n", "f(given)", "given.step = 1"),
        ("G = {'a': 2, 'b': 0}", "G['a']", "G['b'] = 1"),
        ("G = np.zeros(2)", "G.shape[0]", "G += 1"),
        ("G = 2000", "G - 1998", "G = int('2000')"),
        ("M = {}\nf = lambda k: M.setdefault(k, 2)", "f(given)", "scale(np.ones(8, 'i'), 1)"),
    ],
)
def test_what_was_not_read_may_change(imported, setup, gain, change):
    module = imported(HEAD + setup + EAGER.format(gain=gain))
    assert_gain(module, 2)
    exec(change, vars(module))
    assert_gain(module, 2, traces=0)


def test_torch_modules_and_tensors_are_followed(imported):
    pytest.importorskip("torch")
    setup = "import torch\ngiven = torch.nn.Linear(1, 1)\ngiven.gain = torch.ones(1)"
    module = imported(HEAD + setup + EAGER.format(gain="given.weight.shape[0] * int(given.gain)"))
    assert_gain(module, 1)
    module.given.weight.data += 1
    assert_gain(module, 1, traces=0)
    module.given.gain.numpy()[0] = 2
    assert_gain(module, 2)
    module.given.weight.data = module.torch.ones(3, 1)
    assert_gain(module, 6)


def test_a_torch_module_that_is_passed_on_may_go_on_learning(imported):
    pytest.importorskip("torch")
    setup = "import torch\ngiven = torch.nn.Linear(1, 2)\nf = lambda m: m.weight.shape[0]"
    module = imported(HEAD + setup + EAGER.format(gain="f(given) + getattr(given, 'more', 0)"))
    assert_gain(module, 2)
    module.given.weight.data += 1
    module.given.step = 1
    assert_gain(module, 2, traces=0)
    module.given.weight = module.torch.nn.Parameter(module.torch.ones(3, 1))
    assert_gain(module, 3)
    module.given.more = 1
    assert_gain(module, 4)


def test_a_torch_module_that_is_called_is_followed(imported):
    pytest.importorskip("torch")
    setup = "import torch\nclass M(torch.nn.Module):\n  n = 2\n  def forward(s):\n    return s.n\n"
    module = imported(HEAD + setup + "given = M()" + EAGER.format(gain="given()"))
    assert_gain(module, 2)
    module.given.n = 3
    assert_gain(module, 3)


def test_tracing_again_and_again_draws_a_warning(imported):
    module = imported(HEAD + EAGER.format(gain="G"))
    with pytest.warns(tw.PerformanceWarning, match="traced again, last since 'G' had changed"):
        for module.G in range(60):
            module.scale.compile(X, None)


@pytest.mark.parametrize("future", ["", "from __future__ import annotations"])
def test_annotations_are_followed(imported, future):
    module = imported(f"""
        {future}
        import tilewright as tw, tilewright.language as T
        N = 4
        @tw.jit(target="sim")
        def eager(x):
            x: T.Tensor(N, "int32")
            with T.Kernel(1):
                T.fill(x, 7)
        @tw.jit(target="sim")
        def lazy():
            @T.prim_func
            def main(x: T.Tensor(N, "int32")):
                with T.Kernel(1):
                    T.fill(x, 7)
            return main
    """)
    for module.N in (4, 4, 6):
        a, b = np.zeros((2, module.N), "int32")
        module.eager(a), module.lazy()(b)
        assert a.tolist() == b.tolist() == [7] * module.N


def test_methods_bind_and_their_objects_are_freed():
    def make():
        class Device:
            def scaled(self, n):
                return n * self.gain

        class Amplifier(Device):
            gain = __gain = 3

            @tw.jit(target="sim")
            def apply(self, x: T.Tensor(8, "int32")):
                with T.Kernel(8) as b:
                    x[b] *= super().scaled(Amplifier.__gain)

        return Amplifier()

    amplifier, x = make(), X.copy()
    amplifier.apply(x)
    amplifier.gain = 2
    amplifier.apply.compile()(x)
    np.testing.assert_array_equal(x, X * 54)
    amplifier = weakref.ref(amplifier)
    gc.collect()
    assert amplifier() is None


def test_new_functions_as_arguments_are_not_all_kept():
    @tw.jit(target="sim")
    def fill(y: T.Tensor(1, "int32"), value):
        with T.Kernel(1, threads=1):
            y[0] = value()

    y, functions = np.zeros(1, "int32"), weakref.WeakSet()
    for n in range(200):
        functions.add(function := lambda n=n: n)
        fill(y, function)
        assert y[0] == n
    gc.collect()
    assert len(functions) <= 128


@pytest.mark.parametrize("style", [EAGER, LAZY], ids=["eager", "lazy"])
def test_a_kernel_is_what_was_imported(imported, tmp_path, style):
    module = imported(HEAD + style.format(gain=2))
    (tmp_path / "kernels_.py").write_text("\n\n" + HEAD + style.format(gain=30))
    assert_gain(module, 2)
    assert_gain(imported(HEAD + style.format(gain=4)), 4)


def test_source_that_was_lost_before_it_could_be_read_is_named(imported, tmp_path):
    text = HEAD + LAZY.replace('@tw.jit(out_idx=-1, target="sim")', "")
    module = imported(text.format(gain=2))
    (tmp_path / "kernels_.py").write_text(text.format(gain=3))
    with pytest.raises(tw.CompileError, match="file of 'scale' has changed since it was imported"):
        module.make(None)
    names = {}
    exec(HEAD + EAGER.format(gain=2), names)
    with pytest.raises(tw.CompileError, match="source of 'scale' cannot be found"):
        names["run"](X)


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs type parameters")
def test_a_kernel_may_be_generic(imported):
    assert_gain(imported(HEAD + EAGER.replace("scale(x:", "scale[D](x:").format(gain=2)), 2)


@pytest.mark.parametrize("style", [EAGER, TUNED], ids=["eager", "tuned"])
def test_functions_and_their_kernels_are_pickled(imported, style):
    module = imported(HEAD + style.format(gain="given"))
    assert pickle.loads(pickle.dumps(module.scale)) is module.scale
    kernel = pickle.loads(pickle.dumps(module.scale.compile(X, 5)))
    np.testing.assert_array_equal(kernel(X), X * 5)
