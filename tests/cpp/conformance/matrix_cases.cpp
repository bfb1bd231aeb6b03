#include <cmath>

#include "conformance/cases.h"
#include "sim/gemms.h"

namespace tw::sim {
namespace {

/// Lane 8q + i points at row i of matrix q; the rows are scattered over 32 slots.
Experiment move_matrices(Opcode opcode, int count, bool transposed) {
  const int per_lane = 2 * count;
  const Numbers counting = tabulate(256, [](int i) { return 100 + i; });
  Numbers result(opcode == LoadMatrix ? 32 * per_lane : 256);
  for (int q = 0; q < count; ++q) {
    for (int row = 0; row < 8; ++row) {
      for (int column = 0; column < 8; ++column) {
        const int seen = transposed ? 8 * column + row : 8 * row + column;
        const int held = seen / 2 * per_lane + 2 * q + seen % 2;
        const int stored = (8 * q + row) * 5 % 32 * 8 + column;
        if (opcode == LoadMatrix) result[held] = counting[stored];
        if (opcode == StoreMatrix) result[stored] = counting[held];
      }
    }
  }

  Experiment e(32);
  const Buffer in = e.tensor("in", U16, {256}, counting);
  const Buffer out = e.output(U16, result);
  const Buffer s = e.shared("s", U16, 256);
  const Buffer r = e.local("r", U16, per_lane);
  const Stmt move = op(opcode, {at(r), at(s, e.thread * 5 % 32 * 8)}, {count, U32, transposed});
  if (opcode == LoadMatrix) {
    e.body = {e.copy(in, s), op(WarpSync), move,
              put(out, e.thread * per_lane, get(r, 0, per_lane))};
  } else {
    e.body = {put(s, e.thread * 8, constant({U16, 8}, 0)),
              put(r, 0, get(in, e.thread * per_lane, per_lane)),
              op(WarpSync),
              move,
              op(WarpSync),
              e.copy(s, out)};
  }
  return e;
}

/// D = C + A Bᵀ, all row-major. In float32, the inputs carry extra bits that TF32 must drop, and
/// that would round it up; or, with `full_precision`, bits below TF32's that must be kept.
struct Problem {
  Problem(DType dtype, int m, int n, int k, bool adds, bool full_precision = false)
      : dtype(dtype),
        m(m),
        n(n),
        k(k),
        a(small_integers(int64_t{m} * k, 1)),
        b(small_integers(int64_t{n} * k, 2)),
        c(small_integers(int64_t{m} * n, 3)) {
    if (dtype == F32 && full_precision) {
      for (double& x : a) x += std::ldexp(x, -12);
    }
    d = tabulate(std::ssize(c), [&](int i) {
      double sum = adds ? c[i] : 0;
      for (int j = 0; j < k; ++j) sum += a[i / n * k + j] * b[i % n * k + j];
      return sum;
    });
    if (dtype != F32 || full_precision) return;
    for (Numbers* matrix : {&a, &b}) {
      for (double& x : *matrix)
        x += x == 0 ? 0 : std::copysign(std::ldexp(0x1FFF, std::ilogb(x) - 23), x);
    }
  }

  DType sum_type() const { return dtype == I8 ? I32 : F32; }
  int per_register() const { return 4 / bytes(dtype); }

  DType dtype;
  int m, n, k;
  Numbers a, b, c, d;
};

/// A thread holds parts of this row of A and C, and of the row 8 further down.
Expr fragment_row(const Expr& thread) { return thread / 32 * 16 + thread % 32 / 4; }

/// Fills the four registers of A for one step of 32 bytes.
Stmt load_a(const Problem& p, const Expr& thread, const Buffer& from, const Buffer& to, int step) {
  const int v = p.per_register();
  return unrolled(4, [&](int r) -> Stmts {
    const Expr index =
        (fragment_row(thread) + r % 2 * 8) * p.k + (step * 8 + r / 2 * 4 + thread % 4) * v;
    return {put(to, int64_t{v} * (4 * step + r), get(from, index, v))};
  });
}

/// Calls `f` with each slot of an accumulator and its index in C.
Stmt for_each_slot(const Problem& p, const Expr& thread, const std::function<Stmt(int, Expr)>& f) {
  return unrolled(p.n / 2, [&](int i) -> Stmts {
    return {
        f(i, (fragment_row(thread) + i / 2 % 2 * 8) * p.n + i / 4 * 8 + thread % 4 * 2 + i % 2)};
  });
}

/// Wraps `multiply` in the loading of C into `acc` and the storing of it.
void accumulate(Experiment& e, const Problem& p, const Buffer& acc, const Stmts& multiply) {
  const Buffer c = e.tensor("C", acc->dtype, {p.m, p.n}, p.c);
  const Buffer d = e.output(acc->dtype, p.d);
  e.body = {
      for_each_slot(p, e.thread, [&](int i, const Expr& j) { return put(acc, i, get(c, j)); }),
      block(multiply),
      for_each_slot(p, e.thread, [&](int i, const Expr& j) { return put(d, j, get(acc, i)); })};
}

Experiment mma(DType dtype) {
  const Problem p(dtype, 16, 8, 32 / bytes(dtype), true);
  const int v = p.per_register();
  Experiment e(32);
  const Buffer a = e.tensor("A", dtype, {p.m, p.k}, p.a);
  const Buffer b = e.tensor("B", dtype, {p.n, p.k}, p.b);
  const Buffer ar = e.local("a", dtype, 4L * v);
  const Buffer br = e.local("b", dtype, 2L * v);
  const Buffer acc = e.local("acc", p.sum_type(), 4);
  const Stmt load_b = unrolled(2, [&](int r) -> Stmts {
    return {put(br, int64_t{v} * r, get(b, e.thread / 4 * p.k + (r * 4 + e.thread % 4) * v, v))};
  });
  accumulate(
      e, p, acc,
      {load_a(p, e.thread, a, ar, 0), load_b, op(Mma, {at(acc), at(ar), at(br)}, {0, dtype})});
  return e;
}

Experiment mfma(DType dtype) {
  const int v = 8 / bytes(dtype);
  const Problem p(dtype, 16, 16, 4 * v, true, true);
  Experiment e(64);
  e.target = GpuTarget::named("gfx942");
  const Expr row = e.thread % 16, group = e.thread / 16;
  const auto share = [&](DType type, const Numbers& matrix, int each) {
    const Buffer from = e.tensor(cat("in", e.tensors.size()), type, {16, 4L * each}, matrix);
    Buffer held = e.local(from->name + "_held", type, each);
    e.body.push_back(put(held, 0, get(from, (row * 4 + group) * each, each)));
    return held;
  };
  const Buffer a = share(dtype, p.a, v), b = share(dtype, p.b, v);
  const Buffer acc = share(p.sum_type(), p.c, 4);
  e.body.push_back(op(Mfma, {at(acc), at(a), at(b)}, {0, dtype}));
  e.body.push_back(put(e.output(p.sum_type(), p.d), (row * 4 + group) * 4, get(acc, 0, 4)));
  return e;
}

struct Form {
  DType dtype = BF16;
  int columns = 128;
  int span = 128;
  bool a_mn_major = false;
  bool b_mn_major = false;
  bool a_in_registers = false;
  bool adds = true;

  std::string name() const {
    return cat("wgmma_", dtype, "_n", columns, "_span", span, "_",
               a_in_registers ? "registers" : (a_mn_major ? "m" : "k"), b_mn_major ? "_n" : "_k",
               adds ? "" : "_overwrites");
  }
};

/// An operand of `extent` rows, laid out in shared memory.
struct Staged {
  Staged(Experiment& e, const Problem& p, const Numbers& matrix, int extent, int span,
         bool mn_major)
      : span(span),
        lines(mn_major ? p.k : extent),
        mn_major(mn_major),
        tile(e.shared("tile", p.dtype, std::ssize(matrix))) {
    const int size = bytes(p.dtype);
    Numbers image(matrix.size());
    for (int mn = 0; mn < extent; ++mn) {
      for (int k = 0; k < p.k; ++k) {
        const int offset = mn_major ? panel_offset(k, mn * size, lines, span)
                                    : panel_offset(mn, k * size, lines, span);
        image.at(offset / size) = matrix[mn * p.k + k];
      }
    }
    fill = e.copy(e.tensor("image", p.dtype, {std::ssize(image)}, image), tile);
  }

  Expr at_step(int step) const {
    const int panel = lines * span;
    if (mn_major) {
      const Expr start = at(tile) + 16 * span * step;
      return span == 16 ? descriptor(start, 128, panel, span)
                        : descriptor(start, panel, 8 * span, span);
    }
    const Expr start = at(tile) + (32 * step / span * panel + 32 * step % span);
    return descriptor(start, span == 16 ? panel : 16, 8 * span, span);
  }

  int span, lines;
  bool mn_major;
  Buffer tile;
  Stmt fill;
};

Experiment wgmma(const Form& form) {
  constexpr int kSteps = 4;
  const Problem p(form.dtype, 64, form.columns, kSteps * 32 / bytes(form.dtype), form.adds);
  Experiment e(128);
  const Staged a(e, p, p.a, p.m, form.span, form.a_mn_major);
  const Staged b(e, p, p.b, p.n, form.span, form.b_mn_major);
  const Buffer acc = e.local("acc", p.sum_type(), p.n / 2);
  const int64_t per_step = 4L * p.per_register();
  const Buffer ar = e.local("a", p.dtype, kSteps * per_step);

  Stmt prepare_a = a.fill;
  Stmt pin = op(PinRegisters, {at(acc)}, {p.n / 2, p.dtype == I8 ? U32 : F32});
  if (form.a_in_registers) {
    const Buffer from = e.tensor("A", p.dtype, {p.m, p.k}, p.a);
    prepare_a =
        unrolled(kSteps, [&](int s) -> Stmts { return {load_a(p, e.thread, from, ar, s)}; });
    pin = block({pin, op(PinRegisters, {at(ar)}, {4 * kSteps})});
  }
  const Stmt wgmmas = unrolled(kSteps, [&](int s) -> Stmts {
    return {op(form.a_in_registers ? WgmmaRegisters : Wgmma,
               {at(acc), form.a_in_registers ? at(ar, s * per_step) : a.at_step(s), b.at_step(s),
                i32(form.adds || s > 0 ? 1 : 0)},
               {p.n, p.dtype, form.a_mn_major, form.b_mn_major})};
  });
  accumulate(e, p, acc,
             {prepare_a, b.fill, op(FenceProxyAsync), sync(0, 128), pin, op(WgmmaFence), wgmmas,
              op(WgmmaCommit), op(WgmmaWait), pin});
  return e;
}

std::vector<Form> wgmma_forms() {
  std::vector<Form> forms{{.dtype = F16}, {.adds = false}};
  for (const int span : {16, 32, 64, 128}) {
    forms.push_back({.dtype = F32, .columns = 32, .span = span});
    for (const int majors : {0, 1, 2, 3}) {
      forms.push_back({.span = span, .a_mn_major = majors / 2 != 0, .b_mn_major = majors % 2 != 0});
    }
  }
  for (const int columns : {8, 24, 176, 256}) forms.push_back({.columns = columns});
  forms.push_back({.columns = 24, .span = 16, .b_mn_major = true});
  forms.push_back({.columns = 48, .span = 32, .b_mn_major = true});
  for (const DType dtype : {DType::E4M3, DType::E5M2, I8})
    forms.push_back({.dtype = dtype, .columns = 48});
  for (const DType dtype : {F16, BF16, F32, DType::E4M3, I8}) {
    forms.push_back({.dtype = dtype, .columns = 32, .a_in_registers = true});
  }
  forms.push_back({.columns = 64, .b_mn_major = true, .a_in_registers = true});
  return forms;
}

Experiment whole(const GemmRig& gemm) {
  Experiment e(gemm);
  e.expect(gemm.c, gemm.expected());
  return e;
}

/// The first halves are (x + 1)(x - 1) - x x for an x whose square the type cannot hold: -1 after
/// one rounding. The second halves are small sums.
Experiment pairs(DType dtype) {
  Experiment e(32);
  const auto halves = [&](const char* name, double first, int second) {
    return e.tensor(name, dtype, {64},
                    tabulate(64, [=](int i) { return i % 2 == 0 ? first : second * i; }));
  };
  const std::array in{halves("a", 129, 0), halves("b", 127, 1), halves("c", -16384, 2)};
  const Buffer r = e.local("r", dtype, 2);
  const Buffer word = e.local("word", U32, 1);
  const auto pair = [&](const Buffer& from) {
    const auto half = [&](int which) {
      return cast(U32, bitcast(DType::U16, get(from, e.thread * 2 + which)));
    };
    return half(0) + half(1) * 65536;
  };
  const Buffer out = e.output(dtype, tabulate(64, [](int i) { return i % 2 == 0 ? -1 : 2 * i; }));
  const Buffer bits = e.output(U32, tabulate(32, [](int i) { return i % 8 + 64; }));
  e.body = {op(FmaPairs, {at(r), pair(in[0]), pair(in[1]), pair(in[2])}, {.dtype = dtype}),
            put(out, e.thread * 2, get(r, 0, 2)),
            op(MaskAndSet, {at(word), cast(U32, e.thread), constant(U32, 7), constant(U32, 64)}),
            put(bits, e.thread, get(word, 0))};
  return e;
}

}  // namespace

Cases matrix_cases() {
  Cases cases;
  for (const Opcode opcode : {LoadMatrix, StoreMatrix}) {
    for (const int count : {1, 2, 4}) {
      for (const bool transposed : {false, true}) {
        cases.push_back({cat(opcode == LoadMatrix ? "ldmatrix_x" : "stmatrix_x", count,
                             transposed ? "_trans" : ""),
                         [=] { return move_matrices(opcode, count, transposed); }});
      }
    }
  }
  for (const DType dtype : {F16, BF16, F32, DType::E4M3, DType::E5M2, I8}) {
    cases.push_back({cat("mma_", dtype), [=] { return mma(dtype); }});
  }
  for (const DType dtype : {F16, BF16})
    cases.push_back({cat("pairs_of_", dtype), [=] { return pairs(dtype); }});
  for (const Form& form : wgmma_forms())
    cases.push_back({form.name(), [=] { return wgmma(form); }});
  cases.push_back({"gemm_by_mma", [] { return whole(ampere_gemm(128, 64, 128)); }});
  cases.push_back({"gemm_by_wgmma", [] { return whole(hopper_gemm(130, 136, 200, 1)); }});
  cases.push_back({"gemm_with_multicast", [] { return whole(hopper_gemm(130, 136, 200, 2)); }});
  return cases;
}

Cases amd_cases() {
  Cases cases;
  for (const DType dtype : {F16, BF16, F32, I8}) {
    cases.push_back({cat("mfma_", dtype), [=] { return mfma(dtype); }});
  }
  return cases;
}

}  // namespace tw::sim
