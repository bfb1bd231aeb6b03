#include "lower/gpu/thread/pair_conversions.h"

#include <algorithm>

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

  Expr twice(double value) const { return twice(float_constant(dtype_, value)); }
  static Expr twice(const Expr& e) { return cast(DType::U32, bitcast(DType::U16, e)) * 0x10001; }

  Code& code_;
  DType dtype_;
};

/// A loop's body as one store, with its names spelt out.
std::optional<Store> as_one_store(const Stmt& body) {
  constexpr size_t kMostNames = 8;
  std::vector<Stmt> stmts = statements(body);
  if (stmts.empty() || stmts.size() > kMostNames + 1) return std::nullopt;
  Stmt last = stmts.back();
  for (stmts.pop_back(); !stmts.empty(); stmts.pop_back()) {
    const auto* let = stmts.back().as<Let>();
    if (!let) return std::nullopt;
    last = substitute(last, {{let->var, let->value}});
  }
  return last.as<Store>() ? std::optional(*last.as<Store>()) : std::nullopt;
}

}  // namespace

Stmt pair_conversions(const Stmt& body, Facts& facts) {
  return rewrite<For>(body, [&](const For& loop, const Stmt& s) {
    const auto store =
        loop.loop_kind == LoopKind::Unrolled ? as_one_store(loop.body) : std::nullopt;
    if (!store || !store->buffer.in(Scope::Local) || store->buffer.rank() != 1 ||
        !is_narrow_float(store->buffer->dtype) || bytes(store->buffer->dtype) != 2 ||
        store->value.type().lanes > 1 || effects_of(loop.body).reads.contains(store->buffer)) {
      return s;
    }
    const int64_t count = as_int(loop.extent).value_or(1);
    const Expr first = without_unit_term(store->indices[0], loop.var);
    if (count % 2 != 0 || !first || !facts.divides(2, first) || loop.var.type() != DType::I32 ||
        first.type() != DType::I32) {
      return s;
    }

    Code code(s.loc(), facts);
    bool paired = true;
    code.unrolled(loop.var.name(), count / 2, [&](const Var& i) {
      const auto half = [&](const Expr& e, int which) {
        return simplify(substitute(e, {{loop.var, i * 2 + which}}), facts);
      };
      const Expr place = first + i * 2;
      if (const auto* op = store->value.as<Cast>(); op && op->value.type() == DType::F32) {
        const Buffer pair = code.local("pair", DType::F32, 2);
        for (const int which : {0, 1}) code.store(pair, {i32(which)}, half(op->value, which));
        return code.store(store->buffer, {place}, load(pair, {i32(0)}, 2));
      }
      paired = Packer(code, store->buffer->dtype)
                   .compute(address(store->buffer, {place}), half(store->value, 0),
                            half(store->value, 1));
    });
    return paired ? code.finish() : s;
  });
}

}  // namespace tw
