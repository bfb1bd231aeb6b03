#include "lower/gpu/thread/pair_conversions.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "analysis/boxes.h"
#include "analysis/effects.h"
#include "analysis/linear.h"
#include "analysis/simplify.h"
#include "ir/traverse.h"
#include "lower/code.h"

namespace tw {
namespace {

/// The word whose low 16 bits `e` reinterprets, if it does.
Expr word_under(const Expr& e) {
  const auto* bits = e.as<Bitcast>() ? e.as<Bitcast>()->value.as<Cast>() : nullptr;
  return bits && bits->value.type() == DType::U32 ? bits->value : Expr();
}

/// Computes two 16-bit floats at once, in the halves of a word.
class Packer {
 public:
  Packer(Code& code, DType dtype) : code_(code), dtype_(dtype) {}

  /// Fails unless both are the same sum or product, of halves of words and of shared values.
  bool compute(const Expr& result, const Expr& low, const Expr& high) {
    const auto* first = low.as<Binary>();
    const auto* second = high.as<Binary>();
    if (!first || !second || first->op != second->op || equal(low, high)) return false;
    const Expr a = pack(first->a, second->a);
    const Expr b = pack(first->b, second->b);
    const auto fma = [&](const Expr& x, const Expr& y, const Expr& z) {
      code_.run(Opcode::FmaPairs, {result, x, y, z}, {.dtype = dtype_});
      return true;
    };
    if (!a || !b) return false;
    switch (first->op) {
      case BinaryOp::Add: return fma(b, twice(1), a);
      case BinaryOp::Sub: return fma(b, twice(-1), a);
      case BinaryOp::Mul: return fma(a, b, twice(-0.0));
      default: return false;
    }
  }

 private:
  Expr pack(const Expr& low, const Expr& high) {
    if (equal(low, high)) return twice(low);
    if (const Expr word = word_under(low); word && word_under(high))
      return equal(word_under(high), binary(BinaryOp::Shr, word, 16)) ? in_one_step(word) : Expr();
    const Buffer pair = code_.local("pair", DType::U32);
    return compute(address(pair, {i32(0)}), low, high) ? value_of(pair) : Expr();
  }

  /// The assembler takes two steps over `x & mask | bits` if both are constants.
  Expr in_one_step(const Expr& word) {
    const auto* set = word.as<Binary>();
    const auto* mask =
        set && set->op == BinaryOp::Or && as_int(set->b) ? set->a.as<Binary>() : nullptr;
    if (!mask || mask->op != BinaryOp::And) return word;
    const Buffer bits = code_.local("bits", DType::U32);
    code_.run(Opcode::MaskAndSet, {address(bits, {i32(0)}), mask->a, mask->b, set->b});
    return value_of(bits);
  }

  static Expr bits_of(const Expr& half) { return cast(DType::U32, bitcast(DType::U16, half)); }

  Expr twice(double value) const { return twice(float_constant(dtype_, value)); }

  /// A GPU narrows two floats several times as fast as one.
  Expr twice(const Expr& e) const {
    const auto* narrowing = e.as<Cast>();
    if (!narrowing || narrowing->value.type() != DType::F32) return bits_of(e) * 0x10001;
    const Buffer wide = code_.local("wide", DType::F32, 2);
    const Buffer both = code_.local("both", dtype_, 2);
    code_.store(wide, {i32(0)}, narrowing->value);
    code_.store(wide, {i32(1)}, load(wide, {i32(0)}));
    code_.store(both, {i32(0)}, load(wide, {i32(0)}, 2));
    return binary(BinaryOp::Or, bits_of(load(both, {i32(0)})),
                  binary(BinaryOp::Shl, bits_of(load(both, {i32(1)})), 16));
  }

  Code& code_;
  DType dtype_;
};

/// The load under any widening to float32 and any taking of magnitudes, none of which round.
const Load* exactly_under(const Expr& e, bool& takes_magnitude) {
  if (const auto* op = e.as<Cast>(); op && e.dtype() == DType::F32)
    return exactly_under(op->value, takes_magnitude);
  const auto* op = e.as<Unary>();
  if (!op || op->op != UnaryOp::Abs || bytes(e.dtype()) < 2) return e.as<Load>();
  takes_magnitude = true;
  return exactly_under(op->value, takes_magnitude);
}

/// The ways to do two iterations of one loop at once. Each gives nothing if it does not apply.
class Pairer {
 public:
  Pairer(const For& loop, const SourceLoc& loc, const GpuTarget& target, Facts& facts)
      : var_(loop.var),
        count_(as_int(loop.extent).value()),
        store_(as_one_store(loop.body)),
        body_(store_ ? Stmt(statements(loop.body).back().loc(), *store_) : loop.body),
        effects_(effects_of(body_)),
        loc_(loc),
        has_float8_(target.capability >= 89),
        facts_(facts) {
    for_each<Let>(body_, [&](const Let& op) { inner_.insert(op.var.id()); });
    for_each<For>(body_, [&](const For& op) { inner_.insert(op.var.id()); });
    for_each<Allocate>(body_, [&](const Allocate& op) { inner_.insert(op.buffer.id()); });
  }

  /// `best[k] = max(best[k], x[i])`, where `k` stays for a run of iterations.
  Stmt extremes() const {
    const auto* op = store_ ? store_->value.as<Binary>() : nullptr;
    if (!op || (op->op != BinaryOp::Max && op->op != BinaryOp::Min) ||
        !store_->buffer.in(Scope::Local) || store_->buffer.rank() != 1 ||
        reads_memory(store_->indices[0]) || !equal(op->a, load(store_->buffer, store_->indices)))
      return {};
    bool takes_magnitude = false;
    const Load* source = exactly_under(op->b, takes_magnitude);
    const int64_t run = run_of(store_->indices[0]);
    if (!source || !can_read_pairs(*source) || run < kShortestRun) return {};

    Code code(loc_, facts_);
    code.unrolled(var_.name(), count_ / run, [&](const Var& i) {
      const auto pair_at = [&](const Expr& j) {
        const Expr pair = read_pair(*source, i * run + j * 2);
        return takes_magnitude ? unary(UnaryOp::Abs, pair) : pair;
      };
      const Buffer both = code.local("pair", pair_at(i32(0)).dtype(), 2);
      code.store(both, {i32(0)}, pair_at(i32(0)));
      code.unrolled("j", run / 2 - 1, [&](const Var& j) {
        code.store(both, {i32(0)}, binary(op->op, load(both, {i32(0)}, 2), pair_at(j + 1)));
      });
      const auto half = [&](int which) { return cast(DType::F32, load(both, {i32(which)})); };
      const Expr place = at(store_->indices[0], i * run);
      const Expr so_far = cast(DType::F32, load(store_->buffer, {place}));
      code.store(store_->buffer, {place}, binary(op->op, so_far, binary(op->op, half(0), half(1))));
    });
    return code.finish();
  }

  Stmt arithmetic() const {
    if (!store_ || !can_write_pairs(*store_) || bytes(store_->buffer->dtype) != 2) return {};
    Code code(loc_, facts_);
    bool paired = true;
    code.unrolled(var_.name(), count_ / 2, [&](const Var& i) {
      paired = Packer(code, store_->buffer->dtype)
                   .compute(address(store_->buffer, {at(store_->indices[0], i * 2)}),
                            at(store_->value, i * 2), at(store_->value, i * 2 + 1));
    });
    return paired ? code.finish() : Stmt();
  }

  /// 8-bit floats are widened before the two iterations, and results are narrowed after them.
  Stmt conversions() const {
    Pairs widened;
    Pairs narrowed;
    for_each_expr(body_, [&](const Expr& e) {
      const auto* source = e.as<Cast>() ? e.as<Cast>()->value.as<Load>() : nullptr;
      if (source && is_float8(source->buffer->dtype) && can_read_pairs(*source))
        widened[e.as<Cast>()->value] = {};
    });
    for (const Stmt& s : statements(body_)) {
      const auto* store = s.as<Store>();
      const auto* op = store ? store->value.as<Cast>() : nullptr;
      if (op && (op->value.type() == DType::F32 || is_narrow_float(op->value.dtype())) &&
          can_write_pairs(*store))
        narrowed[load(store->buffer, store->indices)] = {};
    }
    if (widened.empty() && narrowed.empty()) return {};

    Code code(loc_, facts_);
    code.unrolled(var_.name(), count_ / 2, [&](const Var& i) {
      for (auto& [element, pair] : widened) {
        pair = code.local("pair", DType::F16, 2);
        code.store(pair, {i32(0)}, read_pair(*element.as<Load>(), i * 2));
      }
      for (auto& [element, pair] : narrowed) pair = code.local("pair", DType::F32, 2);
      for (const int which : {0, 1}) {
        const Stmt half =
            clone(substitute(through(widened, narrowed, which), {{var_, i * 2 + which}}));
        facts_.learn(half);
        code.add(half);
      }
      for (const auto& [element, pair] : narrowed) {
        const Load& to = *element.as<Load>();
        code.store(to.buffer, {at(to.indices[0], i * 2)}, load(pair, {i32(0)}, 2));
      }
    });
    return code.finish();
  }

 private:
  static constexpr int64_t kShortestRun = 8;

  /// For some elements, the two registers that stand for them and their neighbours.
  using Pairs = std::map<Expr, Buffer, StructuralLess>;

  /// The body, with one of each pair in its element's place.
  Stmt through(const Pairs& widened, const Pairs& narrowed, int which) const {
    const Stmt loaded = rewrite_exprs(body_, [&](const Expr& e) {
      const auto found = e.as<Cast>() ? widened.find(e.as<Cast>()->value) : widened.end();
      if (found == widened.end()) return e;
      // A cast to float16 stays one, for the store that may be waiting to narrow it.
      return cast(e.dtype(), cast(DType::F32, load(found->second, {i32(which)})));
    });
    return rewrite<Store>(loaded, [&](const Store& op, const Stmt& s) {
      const auto found = narrowed.find(load(op.buffer, op.indices));
      if (found == narrowed.end()) return s;
      const Expr wide = cast(DType::F32, op.value.as<Cast>()->value);
      return Stmt(s.loc(), Store{found->second, {i32(which)}, wide});
    });
  }

  Expr at(const Expr& e, const Expr& iteration) const {
    return simplify(substitute(e, {{var_, iteration}}), facts_);
  }

  /// For how many iterations at a time an index stays the same.
  int64_t run_of(const Expr& index) const {
    for (int64_t run = count_; run % 2 == 0; run /= 2) {
      const Var outer("run");
      const Var inner("j");
      facts_.define_index(outer, i32(count_ / run));
      facts_.define_index(inner, i32(run));
      if (!uses(at(index, outer * run + inner), inner)) return run;
    }
    return 1;
  }

  /// Whether iterations 2n and 2n + 1 use the two narrow floats of one pair of registers.
  bool goes_in_pairs(const Buffer& buffer, const std::vector<Expr>& indices) const {
    const DType dtype = buffer->dtype;
    if (!buffer.in(Scope::Local) || buffer.rank() != 1 || inner_.contains(buffer.id()) ||
        (is_float8(dtype) ? !has_float8_ : dtype != DType::F16 && dtype != DType::BF16))
      return false;
    const Expr first = without_unit_term(indices[0], var_);
    const auto varies = [&](const Expr& e) { return e.as<Load>() || inner_.contains(e.id()); };
    return first && first.type() == DType::I32 && facts_.divides(2, first) &&
           !any_expr(first, varies);
  }

  /// A load may be under a condition that keeps it in bounds.
  bool can_read_pairs(const Load& op) const {
    return goes_in_pairs(op.buffer, op.indices) && !effects_.writes.contains(op.buffer) &&
           facts_.range(op.indices[0]).within(0, op.buffer.storage_size() - 1);
  }

  bool can_write_pairs(const Store& op) const {
    return op.value.type().lanes == 1 && goes_in_pairs(op.buffer, op.indices) &&
           !effects_.reads.contains(op.buffer) &&
           std::ranges::count(accesses_in(body_), op.buffer, &Access::buffer) == 1;
  }

  /// As 16-bit floats, which hold all 8-bit ones.
  Expr read_pair(const Load& op, const Expr& iteration) const {
    const Expr pair = load(op.buffer, {at(op.indices[0], iteration)}, 2);
    return is_float8(pair.dtype()) ? cast(DType::F16, pair) : pair;
  }

  Var var_;
  int64_t count_;
  std::optional<Store> store_;  ///< If that is all the body is.
  Stmt body_;
  Effects effects_;
  SourceLoc loc_;
  bool has_float8_;
  Facts& facts_;
  std::set<const void*> inner_;  ///< What the body defines.
};

}  // namespace

Stmt pair_conversions(const Stmt& body, const GpuTarget& target, Facts& facts) {
  return rewrite<For>(body, [&](const For& loop, const Stmt& s) {
    if (loop.loop_kind != LoopKind::Unrolled || loop.var.type() != DType::I32 ||
        as_int(loop.extent).value_or(1) % 2 != 0 || contains<Instruction>(s) ||
        jumps_out(loop.body))
      return s;
    const Pairer pairer(loop, s.loc(), target, facts);
    for (const auto way : {&Pairer::extremes, &Pairer::arithmetic, &Pairer::conversions}) {
      if (Stmt paired = (pairer.*way)()) return paired;
    }
    return s;
  });
}

}  // namespace tw
