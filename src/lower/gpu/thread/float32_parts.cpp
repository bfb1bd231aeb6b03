#include "lower/gpu/thread/float32_parts.h"

#include <array>
#include <span>

#include "lower/gpu/layout/plan_gemms.h"
#include "lower/gpu/thread/expand_parallel.h"

namespace tw {
namespace {

enum Part : uint8_t { High, Middle, Low };
using Pair = std::array<Part, 2>;

/// The parts that A's registers hold, and B's; and which of those meet, the least products first.
constexpr Pair kOfA[] = {{High, Low}, {High, Middle}};
constexpr Pair kOfB[] = {{Low, High}, {Middle, Middle}, {High, High}};
constexpr std::pair<int, int> kMeetings[] = {{0, 0}, {1, 1}, {1, 2}};

Expr is_tame(const Expr& x) {
  const Expr magnitude = unary(UnaryOp::Abs, x);
  const auto limit = [](double value) { return Expr(DType::F32, FloatImm{value}); };
  return both(le(magnitude, limit(0x1p60)),
              either(ge(magnitude, limit(0x1p-110)), eq(x, limit(0))));
}

Expr upper_half(const Expr& word) { return binary(BinaryOp::And, word, 0xFFFF0000); }

/// An array of words for each pair. This clears `are_tame` if some number is not.
std::vector<Buffer> split(Code& code, const Buffer& numbers, std::span<const Pair> pairs,
                          const Buffer& are_tame) {
  std::vector<Buffer> arrays;
  while (arrays.size() < pairs.size())
    arrays.push_back(code.local(numbers->name + "_parts", DType::U32, numbers.storage_size()));
  code.unrolled("i", numbers.storage_size(), [&](const Var& i) {
    const Var tame = code.let("tame", is_tame(load(numbers, {i})));
    code.store(are_tame, {i32(0)}, both(value_of(are_tame), tame));
    Expr rest = code.let("x", select(tame, load(numbers, {i}), constant(DType::F32, 0)));
    std::array<Expr, 3> parts;
    for (const Part part : {High, Middle}) {
      const int64_t half_a_unit = part == High ? 0x8000 : 0;
      parts[part] = code.let("part", upper_half(bitcast(DType::U32, rest) + half_a_unit));
      rest = code.let("rest", rest - bitcast(DType::F32, parts[part]));
    }
    parts[Low] = upper_half(bitcast(DType::U32, rest));
    for (size_t n = 0; n < pairs.size(); ++n) {
      const Expr first = binary(BinaryOp::Shr, parts[pairs[n][0]], 16);
      code.store(arrays[n], {i}, binary(BinaryOp::Or, first, parts[pairs[n][1]]));
    }
  });
  return arrays;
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
  const std::vector a = split(code, step.a, kOfA, are_tame),
                    b = split(code, step.b, kOfB, are_tame);

  const int64_t columns = tiling.column_tiles(), slots = atom.c.registers();
  code.unrolled("tile", tiling.row_tiles() * columns, [&](const Var& tile) {
    const Buffer sums = code.local("step_sums", DType::F32, slots);
    code.unrolled("i", slots, [&](const Var& i) { code.store(sums, {i}, i32(0)); });
    for (const auto& [left, right] : kMeetings) {
      code.run(Opcode::Mma,
               {address(sums, {i32(0)}), address(a[left], {tile / columns * atom.a.registers()}),
                address(b[right], {tile % columns * atom.b.registers()})},
               {.dtype = DType::BF16});
    }
    code.unrolled("i", slots, [&](const Var& i) {
      code.store(c, {tile * slots + i}, load(c, {tile * slots + i}) + load(sums, {i}));
    });
  });

  const Buffer wild_lanes = code.local("wild_lanes", DType::U32);
  code.run(Opcode::Ballot,
           {address(wild_lanes, {i32(0)}), cast(DType::I32, negation(value_of(are_tame)))});
  code.when(ne(value_of(wild_lanes), 0), [&] { add_wild_products(code, step, loc, env); });
}

}  // namespace tw
