#include "emit/ptxas.h"

#include <set>
#include <utility>

#include "analysis/constants.h"
#include "ir/operators.h"
#include "ir/traverse.h"

namespace tw {
namespace {

bool is_scalar_integer(Type type) { return type.lanes == 1 && is_integer(type.element); }

bool tests_sign(const Expr& condition) {
  return any_expr(condition, [](const Expr& e) {
    const auto* op = e.as<Binary>();
    const auto is_near_zero = [](const Expr& x) { return as_int(x) >= -1 && as_int(x) <= 1; };
    return op && (op->op == BinaryOp::Lt || op->op == BinaryOp::Le) &&
           (is_near_zero(op->a) || is_near_zero(op->b));
  });
}

/// The integers that the compiler may find to be `-x`.
class Negations {
 public:
  Negations(const Stmt& body, const Constants& constants) : constants_(constants) {
    for_each<Let>(body, [&](const Let& let) {
      if (has(let.value)) names_.insert(let.var.id());
    });
  }

  bool has(const Expr& e) const {
    if (!is_scalar_integer(e.type()) || constants_.has(e)) return false;
    if (const auto* op = e.as<Cast>()) return has(op->value);
    if (const auto* op = e.as<Bitcast>()) return has(op->value);
    if (const auto* op = e.as<Unary>()) return op->op <= UnaryOp::Neg;
    const auto* op = e.as<Binary>();
    if (!op) return names_.contains(e.id());
    if (is_division(op->op)) return true;  // By a constant, it ends in a subtraction.
    switch (op->op) {
      case BinaryOp::Sub: return !constants_.has(op->b) || has(op->a);
      case BinaryOp::Mul:
      case BinaryOp::Xor:
        return may_be_minus_one(op->a) || may_be_minus_one(op->b) || has(op->a) || has(op->b);
      case BinaryOp::Add: return has(op->a) || has(op->b);
      case BinaryOp::Min:
      case BinaryOp::Max: return false;
      default: return (!as_int(op->b) || bytes(e.dtype()) == 8) && (has(op->a) || has(op->b));
    }
  }

 private:
  bool may_be_minus_one(const Expr& e) const {
    const int64_t value = as_int(e).value_or(-1);
    return constants_.has(e) && (static_cast<int32_t>(value) < 0 || (value & 0xff) == 0xff);
  }

  const Constants& constants_;
  std::set<const void*> names_;
};

/// The integers that may have had `zero` added already, which a negation would make cancel.
class Offsets {
 public:
  Offsets(const Stmt& body, const Negations& negations) : negations_(negations) {
    for (size_t known = SIZE_MAX; std::exchange(known, names_.size()) != names_.size();) {
      for_each_stmt(body, [&](const Stmt& s) {
        if (const auto* op = s.as<Let>(); op && has(op->value)) names_.insert(op->var.id());
        if (const auto* op = s.as<Store>(); op && (negations.has(op->value) || has(op->value)))
          names_.insert(op->buffer.id());
      });
    }
  }

  bool has(const Expr& e) const {
    if (!is_scalar_integer(e.type())) return false;
    if (const auto* op = e.as<Load>()) return names_.contains(op->buffer.id());
    if (const auto* op = e.as<Cast>()) return has(op->value);
    if (const auto* op = e.as<Bitcast>()) return has(op->value);
    if (const auto* op = e.as<Unary>()) return has(op->value);
    if (const auto* op = e.as<Select>()) {
      return negations_.has(op->if_true) || negations_.has(op->if_false) || has(op->if_true) ||
             has(op->if_false);
    }
    const auto* op = e.as<Binary>();
    if (!op) return names_.contains(e.id());
    return op->op != BinaryOp::Min && op->op != BinaryOp::Max && (has(op->a) || has(op->b));
  }

 private:
  const Negations& negations_;
  std::set<const void*> names_;
};

bool is_sum(const Expr& e) { return e.as<Binary>() && e.as<Binary>()->op <= BinaryOp::Sub; }

/// A minimum or maximum may be written as a select, or as a store in a branch.
Stmt hide_negations(const Stmt& body, const Var& zero, const Constants& constants) {
  const Negations negations(body, constants);
  const Offsets offsets(body, negations);
  // An addition is often free, but only an `or` cannot be undone.
  const auto with_zero = [&](const Expr& e) {
    return binary(offsets.has(e) ? BinaryOp::Or : BinaryOp::Add, e, cast(e.dtype(), zero));
  };
  const auto hidden = [&](const Expr& e) {
    const auto* op = e.as<Binary>();
    const bool has_offset = op && op->op == BinaryOp::Sub && as_int(op->a).value_or(0) != 0 &&
                            !op->b.as<Variable>() && !any_expr(op->b, is_sum);
    return negations.has(e) && !has_offset ? with_zero(e) : e;
  };
  const Stmt chosen = rewrite_exprs(body, [&](const Expr& e) {
    if (!is_scalar_integer(e.type()) || constants.has(e)) return e;
    if (const auto* op = e.as<Select>())
      return select(op->condition, hidden(op->if_true), hidden(op->if_false));
    if (const auto* op = e.as<Unary>(); op && op->op == UnaryOp::Abs) {
      const DType wrapping = unsigned_like(e.dtype());
      const Expr value = hidden(op->value);
      return max(value, cast(e.dtype(), with_zero(0 - cast(wrapping, op->value))));
    }
    const auto* op = e.as<Binary>();
    const bool chooses = op && (op->op == BinaryOp::Min || op->op == BinaryOp::Max);
    return chooses ? binary(op->op, hidden(op->a), hidden(op->b)) : e;
  });
  return rewrite<Store>(chosen, [&](Store store, const Stmt& s) {
    store.value = hidden(store.value);
    return Stmt(s.loc(), store);
  });
}

/// The integers that the compiler may find to be `max(x, 0)`, and all that is passed on from those.
class Suspects {
 public:
  explicit Suspects(const Stmt& body) {
    for_each<If>(body, [&](const If& branch) {
      if (!tests_sign(branch.condition)) return;
      for (const Stmt& s : statements(block({branch.then_body, branch.else_body}))) {
        if (const auto* op = s.as<Store>(); op && is_int(op->value, 0)) add(op->buffer);
      }
    });
    for (size_t known = SIZE_MAX; std::exchange(known, names_.size()) != names_.size();) {
      for_each_stmt(body, [&](const Stmt& s) {
        if (const auto* op = s.as<Let>(); op && has(op->value)) names_.insert(op->var.id());
        if (const auto* op = s.as<Store>(); op && has(op->value)) add(op->buffer);
      });
    }
  }

  bool has(const Expr& e) const {
    if (is_float(e.dtype()) || e.dtype() == DType::Bool) return false;
    if (const auto* op = e.as<Load>()) return names_.contains(op->buffer.id());
    if (const auto* op = e.as<Cast>()) return has(op->value);
    if (const auto* op = e.as<Bitcast>()) return has(op->value);
    if (const auto* op = e.as<Unary>()) return has(op->value);
    if (const auto* op = e.as<Select>())
      return tests_sign(op->condition) || has(op->if_true) || has(op->if_false);
    const auto* op = e.as<Binary>();
    if (!op) return names_.contains(e.id());
    const bool may_clamp = (op->op == BinaryOp::Max && !as_int(op->a) && !as_int(op->b)) ||
                           (op->op == BinaryOp::Shr && as_int(op->b) == bits(e.dtype()) - 1);
    return may_clamp || has(op->a) || has(op->b);
  }

 private:
  void add(const Buffer& buffer) {
    if (buffer.in(Scope::Local)) names_.insert(buffer.id());
  }

  std::set<const void*> names_;
};

Stmt hide_clamps(const Stmt& body, const HiddenZeros& zeros, const Constants& constants) {
  const Suspects suspects(body);
  return rewrite_exprs(body, [&](const Expr& e) {
    const auto* op = e.as<Binary>();
    if (!op || !is_scalar_integer(op->a.type()) || constants.has(e)) return e;
    const DType type = op->a.dtype();
    if (op->op == BinaryOp::Max && bytes(e.dtype()) <= 4 && (is_int(op->a, 0) || is_int(op->b, 0)))
      return max(is_int(op->a, 0) ? op->b : op->a, cast(type, zeros.for_values));
    const bool tests = op->op == BinaryOp::Eq || op->op == BinaryOp::Ne;
    return tests && (suspects.has(op->a) || suspects.has(op->b))
               ? binary(op->op, op->a, op->b ^ cast(type, zeros.for_tests))
               : e;
  });
}

/// The bounds of `max(0, min(1, x))` on floats. Either may be what the compiler folds something to.
Stmt hide_saturations(const Stmt& body, const Var& zero) {
  const auto chooses = [](const Expr& e, BinaryOp how) {
    return e.as<Binary>() && e.as<Binary>()->op == how && is_float(e.dtype()) &&
           e.type().lanes == 1;
  };
  bool has_minimum = false;
  for_each_expr(body, [&](const Expr& e) { has_minimum |= chooses(e, BinaryOp::Min); });
  if (!has_minimum) return body;
  return rewrite_exprs(body, [&](const Expr& e) {
    if (!chooses(e, BinaryOp::Min) && !chooses(e, BinaryOp::Max)) return e;
    const Binary& op = *e.as<Binary>();
    const auto hidden = [&](const Expr& x) {
      const bool is_bound =
          x.as<FloatImm>() && x.as<FloatImm>()->value == (op.op == BinaryOp::Min ? 1 : 0);
      if (!is_bound) return x;
      const DType word = unsigned_like(e.dtype());
      return bitcast(e.dtype(), bitcast(word, x) ^ cast(word, zero));
    };
    return binary(op.op, hidden(op.a), hidden(op.b));
  });
}

/// Unsigned ones hold packed numbers in hot loops, so only their plain negations are hidden.
Stmt hide_narrow_results(const Stmt& body, const Var& zero, const Constants& constants) {
  const Negations negations(body, constants);
  const auto may_negate = [&](const Expr& e) {
    if (const auto* op = e.as<Binary>()) return op->op <= BinaryOp::TruncMod;
    const Expr converted = e.as<Cast>()      ? e.as<Cast>()->value
                           : e.as<Bitcast>() ? e.as<Bitcast>()->value
                                             : Expr();
    if (!converted) return e.as<Unary>() != nullptr;
    return is_integer(converted.dtype()) && bytes(converted.dtype()) >= bytes(e.dtype()) &&
           !converted.same_as(zero);
  };
  return rewrite_exprs(body, [&](const Expr& e) {
    if (!is_scalar_integer(e.type()) || bytes(e.dtype()) > 2 || !may_negate(e)) return e;
    const bool hides = is_signed(e.dtype()) ? !constants.has(e) : negations.has(e);
    return hides ? e ^ cast(e.dtype(), zero) : e;
  });
}

/// Operands that only ldmatrix writes cannot be constants.
Stmt hide_float8_operands(const Stmt& body, const Var& zero) {
  constexpr int kWord = 4;
  std::set<Buffer> computed;
  for_each<Store>(body, [&](const Store& store) { computed.insert(store.buffer); });
  return rewrite<Instruction>(body, [&](Instruction mma, const Stmt& s) {
    if (mma.opcode != Opcode::Mma || !is_float8(mma.modifiers.dtype)) return s;
    std::vector<Stmt> stmts;
    for (const auto& [operand, words] : {std::pair(1, 4), {2, mma.modifiers.is_sparse() ? 4 : 2}}) {
      const Address first = *mma.operands[operand].as<Address>();
      if (!computed.contains(first.buffer) || bytes(first.buffer->dtype) > kWord) continue;
      const Buffer hidden({"hidden", DType::U32, Scope::Local, {i32(words)}});
      stmts.emplace_back(s.loc(), Allocate{hidden});
      const int lanes = kWord / bytes(first.buffer->dtype);
      for (int i = 0; i < words; ++i) {
        const Expr word(DType::U32,
                        Bitcast{load(first.buffer, {first.indices[0] + i * lanes}, lanes)});
        stmts.emplace_back(s.loc(), Store{hidden, {i32(i)}, word ^ cast(DType::U32, zero)});
      }
      mma.operands[operand] = address(hidden, {i32(0)});
    }
    stmts.emplace_back(s.loc(), mma);
    return block(stmts);
  });
}

}  // namespace

Stmt work_around_ptxas(const Stmt& body, const HiddenZeros& zeros) {
  const Var& zero = zeros.for_values;
  // These must stay in the compiler's sight, or an array that they index would leave the registers.
  const Constants constants(body);
  Stmt result = hide_negations(body, zero, constants);
  result = hide_clamps(result, zeros, constants);
  result = hide_saturations(result, zero);
  result = hide_narrow_results(result, zero, constants);
  return hide_float8_operands(result, zero);
}

}  // namespace tw
