#include "lower/gpu/thread/float32_parts.h"

#include <array>

#include "lower/gpu/layout/plan_gemms.h"
#include "lower/gpu/thread/expand_parallel.h"

namespace tw {
namespace {

enum Part : uint8_t { High, Middle, Low };
using Parts = std::array<Buffer, 3>;

/// The products beside that of the high parts, the least first. Low by low is far under a last bit.
constexpr std::pair<Part, Part> kLesser[] = {{Middle, Low}, {Low, Middle},    {High, Low},
                                             {Low, High},   {Middle, Middle}, {High, Middle},
                                             {Middle, High}};

Expr is_tame(const Expr& x) {
  const Expr magnitude = unary(UnaryOp::Abs, x);
  const auto limit = [](double value) { return Expr(DType::F32, FloatImm{value}); };
  return both(le(magnitude, limit(0x1p60)),
              either(ge(magnitude, limit(0x1p-110)), eq(x, limit(0))));
}

/// The words of a number's parts, each a bfloat16 in the upper half. This clears `are_tame` if the
/// number is not.
std::array<Expr, 3> split(Code& code, const Expr& number, const Buffer& are_tame) {
  const Var tame = code.let("tame", is_tame(number));
  code.store(are_tame, {i32(0)}, both(value_of(are_tame), tame));
  Expr rest = code.let("x", select(tame, number, constant(DType::F32, 0)));
  std::array<Expr, 3> words;
  for (const Part part : {High, Middle}) {
    words[part] =
        code.let("part", binary(BinaryOp::And, bitcast(DType::U32, rest) + 0x8000, 0xFFFF0000));
    rest = code.let("rest", rest - bitcast(DType::F32, words[part]));
  }
  words[Low] = bitcast(DType::U32, rest);
  return words;
}

/// An instruction takes so many `words` of a part. The two halves of its numbers share them.
Parts split(Code& code, const Buffer& numbers, int64_t words, const Buffer& are_tame) {
  Parts parts;
  for (Buffer& part : parts)
    part = code.local(numbers->name + "_part", DType::U32, numbers.storage_size() / 2);
  code.unrolled("i", numbers.storage_size() / 2, [&](const Var& i) {
    const Expr first = i + i / words * words;
    const std::array lower = split(code, load(numbers, {first}), are_tame);
    const std::array upper = split(code, load(numbers, {first + words}), are_tame);
    for (const Part part : {High, Middle, Low}) {
      code.store(parts[part], {i},
                 binary(BinaryOp::Or, binary(BinaryOp::Shr, lower[part], 16), upper[part]));
    }
  });
  return parts;
}

void add_wild_products(Code& code, const GemmStep& step, const SourceLoc& loc, const GpuEnv& env) {
  const Gemm& gemm = step.gemm;
  const Buffer& c = gemm.c.buffer;
  code.loop("k", i32(step.depth), LoopKind::Rolled, [&](const Var& k) {
    const auto factor = [&](const Region& from, bool k_major, const Expr& line) {
      const Expr term = step.first + k;
      return code.let("factor",
                      load(from.buffer, k_major ? from.at({line, term}) : from.at({term, line})));
    };
    const Stmt loop = code.capture([&] {
      code.parallel(c->fragment.value(), [&](const std::vector<Expr>& i) {
        const Var x = factor(gemm.a, a_is_k_major(gemm), i[0]);
        const Var y = factor(gemm.b, b_is_k_major(gemm), i[1]);
        code.store(c, i, select(both(is_tame(x), is_tame(y)), load(c, i), load(c, i) + x * y));
      });
    });
    code.add(expand_parallel(*loop.as<Parallel>(), loc, env));
  });
}

}  // namespace

void multiply_in_parts(Code& code, const GemmStep& step, const SourceLoc& loc, const GpuEnv& env) {
  const WarpTiling tiling = tiling_of(step.gemm);
  const MmaAtom& atom = *tiling.atom;
  const Buffer c = step.gemm.c.buffer.registers();
  const Buffer are_tame = code.local("are_tame", DType::Bool);
  code.store(are_tame, {i32(0)}, boolean(true));
  const int64_t a_words = atom.a.registers() / 2, b_words = atom.b.registers() / 2;
  const Parts a = split(code, step.a, a_words, are_tame);
  const Parts b = split(code, step.b, b_words, are_tame);

  const int64_t columns = tiling.column_tiles(), slots = atom.c.registers();
  code.unrolled("tile", tiling.row_tiles() * columns, [&](const Var& tile) {
    const auto add = [&](const Buffer& sums, Part left, Part right) {
      code.run(Opcode::Mma,
               {address(sums, {i32(0)}), address(a[left], {tile / columns * a_words}),
                address(b[right], {tile % columns * b_words})},
               {.dtype = DType::BF16});
    };
    const Buffer high = code.local("high", DType::F32, slots);
    const Buffer rest = code.local("rest", DType::F32, slots);
    code.unrolled("i", slots, [&](const Var& i) { code.store(high, {i}, i32(0)); });
    add(high, High, High);
    // The same products less their rounded sum leave the bits that it has lost.
    code.unrolled("i", slots, [&](const Var& i) {
      code.store(rest, {i}, unary(UnaryOp::Neg, load(high, {i})));
    });
    add(rest, High, High);
    for (const auto& [left, right] : kLesser) add(rest, left, right);
    code.unrolled("i", slots, [&](const Var& i) {
      const Expr slot = tile * slots + i;
      code.store(c, {slot}, load(c, {slot}) + load(rest, {i}) + load(high, {i}));
    });
  });

  const Buffer wild_lanes = code.local("wild_lanes", DType::U32);
  code.run(Opcode::Ballot,
           {address(wild_lanes, {i32(0)}), cast(DType::I32, negation(value_of(are_tame)))});
  code.when(ne(value_of(wild_lanes), 0), [&] { add_wild_products(code, step, loc, env); });
}

}  // namespace tw
