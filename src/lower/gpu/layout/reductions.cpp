#include "lower/gpu/layout/reductions.h"

#include <algorithm>

#include "ir/traverse.h"
#include "lower/elementwise.h"
#include "lower/gpu/layout/conversions.h"
#include "support/integer.h"

namespace tw {
namespace {

/// Whether one instruction combines the values of a whole warp. Floats are compared as integers,
/// for which a partial result suits, since it is never NaN.
bool reduces_at_once(BinaryOp op, DType dtype, const GpuTarget& target) {
  return target.has_warp_reductions && bytes(dtype) == 4 &&
         (is_integer(dtype) || op != BinaryOp::Add);
}

/// Between a float's bits and an int32 of the same order, either way.
Expr reordered(const Expr& bits) {
  return bits ^ binary(BinaryOp::And, binary(BinaryOp::Shr, bits, 31), INT32_MAX);
}

Expr over_warp(Code& code, BinaryOp op, const Expr& value) {
  if (value.dtype() == DType::F32)
    return bitcast(DType::F32,
                   reordered(over_warp(code, op, reordered(bitcast(DType::I32, value)))));
  const Buffer word = code.local("word", value.dtype());
  code.store(word, {i32(0)}, value);
  code.run(Opcode::Reduce, {address(word, {i32(0)}), address(word, {i32(0)})},
           {.count = static_cast<int>(op), .dtype = value.dtype()});
  return value_of(word);
}

}  // namespace

Reduction::Reduction(const FragmentLayout& loop, const std::vector<int>& source,
                     const Buffer& fragment, BinaryOp op, const SourceLoc& loc, const GpuEnv& env)
    : fragment_(fragment),
      op_(op),
      loc_(loc),
      env_(env),
      result_(loop.project(fragment.static_shape(), source)) {
  const int lanes = env.target.warp_size;
  const bool whole_warps = loop.threads() % lanes == 0;
  std::vector<Digit> digits;
  int64_t parts = 1;
  int64_t weight = 1;
  for (Digit digit : loop.thread_digits()) {
    const auto kept = std::ranges::find(source, digit.axis);
    if (digit.replicates() || kept != source.end()) {
      if (!digit.replicates()) digit.axis = static_cast<int>(kept - source.begin());
      digits.push_back(digit);
      weight *= digit.extent;
      continue;
    }
    for (; whole_warps && is_power_of_two(weight) && weight < lanes && digit.extent % 2 == 0;
         weight *= 2) {
      lane_bits_.push_back(static_cast<int>(weight));
      digits.push_back({2});
      digit.extent /= 2;
    }
    digits.push_back({digit.extent, fragment.rank(), parts});
    parts *= digit.extent;
    weight *= digit.extent;
  }

  std::vector<int64_t> shape = fragment.static_shape();
  shape.push_back(parts);
  partial_ = with_layout({fragment->name + "_partial", fragment->dtype, Scope::Fragment, shape},
                         {shape, digits, result_.slot_digits()}, env.role);
}

Stmt Reduction::begin() const {
  Code code(loc_, env_.facts);
  code.allocate(partial_);
  const Buffer registers = partial_.registers();
  code.unrolled("i", registers.storage_size(), [&](const Var& slot) {
    code.store(registers, {slot}, identity_of(op_, registers->dtype));
  });
  return code.finish();
}

Stmt Reduction::accumulate(const Stmt& body, const Buffer& updated) const {
  return rewrite<Update>(body, [&](Update op, const Stmt& s) {
    if (op.buffer != updated) return s;
    op.buffer = partial_;
    op.indices.push_back(i32(0));  // No slot depends on this index.
    return as_store(op, s.loc());
  });
}

bool Reduction::has_parts_in(const FragmentLayout& layout) const {
  return is_int(partial_->shape.back(), 1) && result_.same_owners(layout) &&
         result_.same_owners(fragment_->fragment.value());
}

Stmt Reduction::scale_parts(const Stmt& body, const Buffer& scaled) const {
  return rewrite<Store>(body, [&](const Store& op, const Stmt& s) {
    if (op.buffer != scaled) return s;
    std::vector<Expr> at = op.indices;
    at.push_back(i32(0));
    return block(
        {{s.loc(), Store{partial_, at, load(partial_, at) * op.value.as<Binary>()->b}}, s});
  });
}

Stmt Reduction::finish(Report& report) const {
  Code code(loc_, env_.facts);
  const FragmentLayout& layout = partial_->fragment.value();
  const Buffer registers = partial_.registers();
  code.when(lt(env_.thread, layout.threads()), [&] {
    if (1 << lane_bits_.size() == env_.target.warp_size &&
        reduces_at_once(op_, registers->dtype, env_.target)) {
      return code.unrolled("i", registers.storage_size(), [&](const Var& slot) {
        code.store(registers, {slot}, over_warp(code, op_, load(registers, {slot})));
      });
    }
    for (const int bit : lane_bits_) {
      code.unrolled("i", registers.storage_size(), [&](const Var& slot) {
        const Expr mine = load(registers, {slot});
        code.store(registers, {slot}, binary(op_, mine, shuffle(code, mine, env_.lane ^ bit)));
      });
    }
  });

  const int64_t parts = layout.shape().back();
  Buffer gathered = partial_;
  if (parts > 1) {
    gathered = code.allocate(in_memory(partial_));
    code.parallel(layout,
                  [&](const std::vector<Expr>& i) { code.store(gathered, i, load(partial_, i)); });
  }

  // From memory, the fragment's own threads can read the parts, whichever they are.
  const bool in_place = parts > 1 || result_.same_owners(fragment_->fragment.value());
  const Buffer target = in_place ? fragment_ : with_layout(fragment_, result_, env_.role);
  const Stmt merge = code.capture([&] {
    code.parallel(target->fragment.value(), [&](const std::vector<Expr>& i) {
      code.loop("part", i32(parts), parts > 16 ? LoopKind::Rolled : LoopKind::Unrolled,
                [&](const Var& part) {
                  std::vector<Expr> at = i;
                  at.push_back(part);
                  code.store(target, i, binary(op_, load(target, i), load(gathered, at)));
                });
    });
  });
  code.add(in_place ? merge
                    : with_stand_ins(merge, {{fragment_, target, true, loc_}}, env_, report));
  return code.finish();
}

}  // namespace tw
