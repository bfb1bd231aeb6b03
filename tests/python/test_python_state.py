"""Python's own objects in a kernel: each program does what Python would, or is refused at `!`."""

import runpy
import textwrap

import numpy as np
import pytest

import tilewright as tw

HEAD = """\
import collections, dataclasses, enum, functools, itertools, types
import numpy as np
import tilewright.language as T
COUNT, LOG, TABLE, LAZY = 0, [], {}, None
def count():
    global COUNT
    COUNT += 1
def squared(n):
    global LAZY
    if LAZY is None:
        LAZY = 2
    if n not in TABLE:
        TABLE[n] = n**LAZY
    return TABLE[n]
def once(key):
    if key in TABLE:
        return False
    TABLE[key] = 1
    return True
def is_true(flag):
    return flag is True
def guarded(flag, value):
    if flag is True:
        return value
    return T.if_then_else(flag, value, 0)
is_false, is_not_false = lambda flag: False is flag, lambda flag: flag is not False
class Ring:
    def __init__(self):
        self.stage, self.size, self.items, self.kept = 0, 4, [], None
    def advance(self):
        self.stage += 1
    def put(self, value):
        self.last = value
    def lazy(self, value):
        if self.kept is None:
            self.kept = value
        return self.kept
    def add(self, y, value):
        if self.kept is None:
            self.kept = True
            y[0] = value
        else:
            y[0] += value
    def turn(self):
        self.kept = 0 if self.kept is None else self.kept + 1
        return self.kept > 1
    def scratch(self, clears):
        if self.kept is None:
            self.kept = T.alloc_local(1, "int32")
            if clears:
                T.clear(self.kept)
        return self.kept
    def is_odd(self, x):
        return (x % 2 == 1) is True
    def doubled(self):
        return self.size * 2
    @functools.cached_property
    def half(self):
        return self.size // 2
def body(x, y):
"""

TAIL = """
def program():
    traced = T.macro(body)
    @T.prim_func
    def main(X: T.Tensor(8, "int32"), Y: T.Tensor((8, 4), "int32")):
        with T.Kernel(8, threads=1) as b:
            y = T.alloc_local(4, "int32")
            T.clear(y)
            traced(X[b], y)
            T.copy(y, Y[b, :])
    return main
"""

ENDED = "was changed inside a run-time"
CARRIED = "the next iteration would not see"
REBOUND = "was rebound on line"
FLAG = "marks a first time in a run-time"
KEY = "cannot be looked up in a set or a dict"

REFUSED = {
    "try:\n  if x < 0:\n    raise KeyError\n!except KeyError:\n  y[0] = 1": "and caught outside it",
    "def f():\n  TABLE['a'] = 1\nif x < 0:\n  f()\n!y[0] = 'a' in TABLE": ENDED,
    "def f():\n  global LAZY\n  LAZY = 1\nif x < 0:\n  f()\n!y[0] = LAZY or 0": ENDED,
    "r = Ring()\nfor i in range(4):\n!  y[i] = r.lazy(x + i)": CARRIED,
    "d = {'a': 1}\nif x < 0:\n  d['a'] = 2\n!y[0] = d['a']": ENDED,
    "d = {}\nif x < 0:\n  d['a'] = 2\n!y[0] = d.get('a', 0)": ENDED,
    "d = {}\nif x < 0:\n  d.update(a=2)\n!y[0] = d['a']": ENDED,
    "d = {}\nif x < 0:\n  d.setdefault('a', 2)\n!y[0] = len(d)": ENDED,
    "d = {'a': 1}\nif x < 0:\n  del d['a']\n!y[0] = len(d)": ENDED,
    "d = {'a': 1}\nif x < 0:\n  d['a'] = 2\nelse:\n!  y[0] = d['a']": ENDED,
    "d = {'a': 1}\nif x < 0:\n  d['a'] = 2\nif x > 3:\n  d['a'] = 2\n!y[0] = d['a']": ENDED,
    "d = {'a': [1]}\nif x < 0:\n  e = d['a']\n  e[0] = x\n!y[0] = d['a'][0]": ENDED,
    "v = [1, 2]\nw = v\nif x < 0:\n  v.reverse()\n!y[0] = w[0]": ENDED,
    "v = [1, 2]\nif x < 0:\n  v[:] = [3]\n!y[0] = v[-1]": ENDED,
    "v = [1]\nif x < 0:\n  v += [2]\n!y[0] = len(v)": ENDED,
    "v = [1]\nif x < 0:\n  v.clear()\n!y[0] = len(v)": ENDED,
    "v = []\nfor i in range(3):\n  v.append(1)\nv.append(1)\n!y[0] = sum(v)": ENDED,
    "v = [1, 2]\ny[0] = v.pop() if x < 0 else 0\n!y[1] = len(v)": ENDED,
    "v = []\nwith T.If(x < 0), T.Then():\n  v.append(1)\n!y[0] = len(v)": ENDED,
    "s = set()\nif x < 0:\n  s.add(1)\n!y[0] = 1 in s": ENDED,
    "q = collections.deque([1, 2])\nif x < 0:\n  q.rotate()\n!y[0] = q[0]": ENDED,
    "c = collections.Counter()\nif x < 0:\n  c['a'] += 1\n!y[0] = c['a']": ENDED,
    "a = np.zeros(2, int)\nif x < 0:\n  a[0] = 1\n!y[0] = a[0]": ENDED,
    "r = Ring()\nif x < 0:\n  r.advance()\n!y[0] = r.stage": ENDED,
    "r = Ring()\nif x < 0:\n  r.put(1)\n!y[0] = r.last": ENDED,
    "r = Ring()\nif x < 0:\n  r.items.append(1)\n!y[0] = len(r.items)": ENDED,
    "r = Ring()\nif x < 0:\n  setattr(r, 'size', 1)\n!y[0] = r.doubled()": ENDED,
    "r = Ring()\nif x < 0:\n  r.__dict__['size'] = 1\n!y[0] = r.size": ENDED,
    "if x < 0:\n  count()\n!y[0] = COUNT": ENDED,
    "if x < 0:\n  LOG.append(1)\n!y[0] = len(LOG)": ENDED,
    "n = 0\ndef f():\n  nonlocal n\n  n = 1\nif x < 0:\n  f()\n!y[0] = n": ENDED,
    "v = []\nif x < 0:\n  def f():\n    v.append(1)\n  f()\n!y[0] = len(v)": ENDED,
    "v = []\n@T.macro\ndef f(w):\n  if x < 0:\n    w.append(1)\nf(v)\n!y[0] = len(v)": ENDED,
    "v = []\nif x < 0:\n  [v.append(k) for k in (1, 2)]\n!y[0] = len(v)": ENDED,
    "for i in range(4):\n  v = [1]\n  if x < i:\n    v[0] = 2\n!  y[i] = v[0]": ENDED,
    "d = {'n': 0}\nfor i in range(4):\n!  d['n'] += 1\n  y[i] = d['n']": CARRIED,
    "d = {'p': 0}\nfor i in range(4):\n!  y[i] = d['p']\n  d['p'] = x + i": CARRIED,
    "d = {}\nfor i in range(4):\n!  y[i] = 'seen' in d\n  d['seen'] = 1": CARRIED,
    "v = []\nfor i in range(4):\n  v.append(1)\n!  y[i] = len(v)": CARRIED,
    "v = [1, 2, 3, 4]\nfor i in range(4):\n!  y[i] = v.pop()": CARRIED,
    "r = Ring()\nfor i in range(4):\n!  y[i] = r.stage\n  r.advance()": CARRIED,
    "for i in range(4):\n  y[i] = COUNT\n!  count()": CARRIED,
    "v = [0]\nwhile y[0] < x:\n!  v[0] += 1\n  y[0] += v[0]": CARRIED,
    "n = 0\nf = lambda: n\nfor i in range(4):\n  y[i] = f()\n!  n = 1": CARRIED,
    "r = Ring()\nfor i in range(4):\n!  r.add(y, x)": FLAG,
    "r = Ring()\nif x < 0:\n!  r.add(y, x)\nr.add(y, 1)": FLAG,
    "r = Ring()\nfor i in range(4):\n!  y[i] = r.turn()": FLAG,
    "r = Ring()\nfor i in range(4):\n!  s = r.scratch(True)\n  s[0] += 1\n  y[i] = s[0]": FLAG,
    "r = Ring()\nfor i in range(4):\n!  y[i] = r.kept is None\n  r.lazy(3)": FLAG,
    "r, s = Ring(), Ring()\nfor i in range(4):\n  y[1] = s.lazy(3)\n!  r.add(y, x)": FLAG,
    "for i in range(4):\n!  if once('a'):\n    y[i] = 1": FLAG,
    "for i in range(2):\n  for j in range(2):\n!    y[i] += once('a')": FLAG,
    "n = None\ndef f():\n  nonlocal n\n  old, n = n, 1\n  return old is None\n"
    "for i in range(4):\n!  y[i] = f()": FLAG,
    "def f():\n  global LAZY\n  old, LAZY = LAZY, 1\n  return old or 5\n"
    "for i in range(4):\n!  y[i] = f()": FLAG,
    "v = [None]\ndef f():\n  old, v[0] = v[0], 1\n  return old or 5\n"
    "while y[0] < x:\n!  y[0] += f()": FLAG,
    "n = None\nfor i in range(4):\n  if n is None:\n!    n = 1\n    y[i] = 1": CARRIED,
    "def f(flag):\n!  if flag is True:\n    return 1\n  return 2\ny[0] = f(x < 0)": "cannot branch",
    "def f(flag):\n!  match flag:\n    case False:\n      return 1\n  return 2\n"
    "y[0] = f(x < 0)": "cannot branch",
    "it = iter([1, 2])\nif x < 0:\n!  y[0] = next(it)": "an iterator",
    "it = itertools.count()\nfor i in range(4):\n!  y[i] = next(it)": "an iterator",
    "n = 1\ndef f():\n  return n\nif x < 0:\n  n = 2\n!y[0] = f()": REBOUND,
    "def f():\n  return 1\nif x < 0:\n  def f():\n    return 2\n!y[0] = f()": REBOUND,
    "from math import floor as f\nif x < 0:\n  from math import ceil as f\n!y[0] = f(0.5)": REBOUND,
    "n = 1\nif x < 0:\n  match [2, 3]:\n    case [n, *_]:\n      pass\n!y[0] = n": REBOUND,
    "match x < 0:\n!  case True:\n    y[0] = 1": "known only at run time",
    "match 1, x < 0:\n!  case 1, (False | None):\n    y[0] = 1": "known only at run time",
    "!y[0] = {1: 5}.get(x, 0)": KEY,
    "!y[0] = len({x, x + 0, 1})": KEY,
    "def f(v):\n!  return v in {1, 3}\ny[0] = f(x)": KEY,
    "one = 1\n!y[0] = x is one": "compare it with '=='",
    "!y[0] = (x, 1) == (1, 1)": "known only at run time",
    "!y[0] = (x, 1) in {(1, 1)}": KEY,
    "!y[0] = y == 0": "is not a scalar",
}

RIGHT = [
    "try:\n  y[0] = {}[1]\nexcept KeyError:\n  n = x\n  y[0] = n\nfinally:\n  y[1] = 2",
    "r = Ring()\nfor i in range(4):\n  y[i] = r.lazy(3)\ny[0] += r.lazy(3)",
    "r, s = Ring(), Ring()\nfor i in range(4):\n  for each, n in (r, 3), (s, 4):\n"
    "    y[i] += each.lazy(n)",
    "r = Ring()\nif x < 0:\n  r.add(y, x)",
    "for i in range(4):\n  r = Ring()\n  r.add(y, x)\n  r.add(y, i)",
    "y[0], y[1], y[2] = is_true(x < 0), is_false(x < 1), is_not_false(x < 2)",
    "y[0], y[1], y[2] = Ring().is_odd(x), is_true(True), is_true(x)",
    "y[0], y[1] = guarded(x < 0, x), guarded(True, x)",
    "def f(flags):\n  return [each is False for each in flags]\ny[0], y[1] = f([x < 0, False])",
    "for k, n in enumerate([5, x, 7]):\n  if k == 0:\n    continue\n  for i in range(4):\n"
    "    if i == 2:\n      break\n    y[i] += n\n  if k == 1:\n    break",
    "n = 0\nfor k in reversed(range(3)):\n  n = n * 10 + k\ny[0] = n + k",
    "for i in range(4):\n  for key in {1: 2, 3: 4}:\n    y[i] += key * i",
    "z = 0.0\nz = -0.0\ny[0] = bool(np.signbit(z))",
    "import logging\nfor i in range(4):\n  logging.getLogger().info('%s', i)\n  y[i] = abs(-x)",
    "y[0], y[1] = x, 7\npair = y[0], y[1]\ny[0] = pair[1]\ny[1] = pair[0]",
    "y[0] = x\nd = {'old': y[0] + 1}\nif x < 0:\n  y[0] = 9\n  y[1] = d['old']\ny[2] = -d['old']",
    "y[0] = x\nv = [y[0]]\nfor i in range(3):\n  y[i + 1] = v[0]\n  y[0] += 1",
    "def swap(a):\n  t = a[0]\n  a[0] = a[1]\n  a[1] = t\ny[0] = x\nswap(y)",
    "def bump():\n  y[0] += 1\n  return 5\ny[0] = x\ny[1] = y[0] * bump()\ny[0] += bump()",
    "y[0], y[1] = x in {1, 3}, x not in (0, 2.0, None)\ny[2], y[3] = x in {4: 0}, 3 in [x, 9]",
    "y[0], y[1], y[2] = x in range(-1, 5, 2), x in range(4, 0, -3), x in range(0)",
    "y[0], y[1], y[2] = 0 < x in {x, 3}, x in frozenset([2]), x in {'a': 5}.values()",
    "y[0], y[1], y[2] = (x < 0) is True, (x < 0) is not (x < 2), x is None",
    "match x, True:\n  case None, _:\n    y[0] = 1\n  case n, True if y is not None:\n    y[0] = n",
    "for i in range(4):\n  v = []\n  v.append(x)\n  v += [i]\n  y[i] = sum(v)",
    "for i in range(4):\n  r = Ring()\n  r.advance()\n  r.items.append(i)\n  y[i] = r.items[0]",
    "d = {}\nfor i in range(4):\n  d['v'] = []\n  d['v'].append(i)\n  y[i] = sum(d['v'])",
    "d = {'a': 0, 'b': 5}\nfor i in range(4):\n  d['a'] = x + i\n  y[i] = d['a'] + d['b']",
    "d = {'a': 0, 'b': 5}\nif x < 0:\n  d['a'] = 1\n  y[0] = d['a']\ny[1] = d['b']",
    "d = {'a': 0}\nif x < 0:\n  d['a'] = 1\nd['a'] = 1\ny[0] = d['a']",
    "v = [0, 0]\nfor i in range(2):\n  v[0] = i\n  y[i] = v[0]\nif x:\n  v[0] = 3\n  y[3] = v[0]",
    "v = [9]\nfor i in range(4):\n  v.clear()\n  v.append(i)\n  y[i] = sum(v)",
    "v = [9]\nfor i in range(4):\n  v.append(i)\n  y[i] = v.pop()\ny[0] += len(v)",
    "r = Ring()\nfor i in range(4):\n  r.put(x + i)\n  y[i] = r.last + r.half\ny[0] = r.half",
    "r = Ring()\nif x < 0:\n  r.advance()\ny[0] = r.doubled()",
    "for i in range(4):\n  LOG.append(i)\n  y[i] = squared(3)\ny[0] = squared(3) + squared(2)",
    "for i in range(4):\n  it = iter((i, x))\n  y[i] = next(it) * next(it)",
    "f = lambda: j\nfor i in range(2):\n  for j in range(2):\n    y[j] += f()\n"
    "  for j in range(4):\n    y[j] += f()",
    "for i in range(4):\n  v = []\n  def f():\n    v.append(i)\n  f()\n  y[i] = len(v)",
]

X = np.arange(-2, 6, dtype="int32")


def load(folder, body):
    path = folder / "program.py"
    path.write_text(HEAD + textwrap.indent(body.replace("!", ""), "    ") + TAIL)
    return runpy.run_path(str(path))


@pytest.mark.parametrize("body", REFUSED)
def test_what_tracing_would_get_wrong_is_refused(tmp_path, body):
    with pytest.raises(tw.CompileError, match=REFUSED[body]) as caught:
        load(tmp_path, body)["program"]()
    marked = next(i for i, line in enumerate(body.splitlines(), 1) if line.startswith("!"))
    assert caught.value.lineno == HEAD.count("\n") + marked


@pytest.mark.parametrize("body", RIGHT)
def test_the_rest_does_what_python_does(tmp_path, body):
    names = load(tmp_path, body)
    result, expected = np.full((8, 4), -99, "int32"), np.zeros((8, 4), "int32")
    tw.compile(names["program"](), target="sim")(X, result)
    for x, y in zip(X.tolist(), expected, strict=True):
        names["body"](x, y)
    np.testing.assert_array_equal(result, expected)


def test_a_helper_may_keep_scratch_space(tmp_path):
    body = "r = Ring()\nfor i in range(4):\n  r.scratch(False)[0] = x\n  y[i] = r.scratch(False)[0]"
    result = tw.compile(load(tmp_path, body)["program"](), -1, target="sim")(X)
    np.testing.assert_array_equal(result, np.tile(X[:, None], 4))


def test_tracing_leaves_helpers_and_their_tables_as_python_would(tmp_path):
    names = load(
        tmp_path,
        "for i in range(4):\n  y[i] += squared(3)\nif x < 0:\n  y[1] = once('a')\n"
        "y[0] = is_true(x < 0)",
    )
    code = names["is_true"].__code__
    names["program"]()
    assert names["is_true"].__code__ is code and names["once"].__globals__["TABLE"] == {
        "a": 1,
        3: 9,
    }


def test_a_second_trace_fills_only_what_the_first_did(tmp_path):
    """It meets more dicts on its way, since the first has left a registry behind."""
    body = """\
        def number(key):
          global LAZY
          LAZY = LAZY or types.SimpleNamespace(a={}, b={}, c={})
          if key not in TABLE:
            TABLE[key] = len(vars(LAZY))
          return TABLE[key]
        for i in range(4):
          y[i] = number(7)"""
    names = load(tmp_path, textwrap.dedent(body))
    assert (tw.compile(names["program"](), -1, target="sim")(X) == 3).all()
    assert vars(names["body"].__globals__["LAZY"]) == {"a": {}, "b": {}, "c": {}}
