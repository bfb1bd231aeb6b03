#include "lower/overflow.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <unordered_map>

#include "analysis/linear.h"
#include "analysis/magnitudes.h"
#include "ir/traverse.h"
#include "support/integer.h"

namespace tw {
namespace {

/// The chance that a number outgrows its type. An open count of tiles, times a tile's size, could
/// by its range; but the program would then be past the end of an axis that its type can measure.
enum class Risk : uint8_t { None, Remote, Real };
constexpr int64_t kLargestTileSize = 4096;

/// What an integer is made from.
struct Makeup {
  bool has_data = false;
  bool has_index = false;
  bool is_open = false;    ///< Only a call can say how large it gets.
  bool is_scaled = false;  ///< It has a product.
  bool may_wrap = false;   ///< The ranges do not rule out that its last sums and products overflow.
  Risk risk = Risk::None;
  bool is_clipped = false;  ///< As an index it stops at int32's limits, and so loses its low bits.

  Makeup with(const Makeup& other) const {
    return {has_data || other.has_data,    has_index || other.has_index, is_open || other.is_open,
            is_scaled || other.is_scaled,  may_wrap || other.may_wrap,   std::max(risk, other.risk),
            is_clipped || other.is_clipped};
  }
};

constexpr Makeup kData{.has_data = true, .is_open = true};

/// The low bits of the result depend on the low bits of the operands alone.
bool is_modular(BinaryOp op) { return op <= BinaryOp::Mul; }

/// The result is of the operands' magnitude, so it takes over their risk.
bool keeps_magnitude(BinaryOp op) {
  return op <= BinaryOp::Div || op == BinaryOp::TruncDiv || op == BinaryOp::Min ||
         op == BinaryOp::Max;
}

/// Negation, inversion and shifts to the left, as the sums and products that they are.
std::optional<Binary> as_binary(const Expr& e) {
  if (const auto* op = e.as<Unary>(); op && op->op <= UnaryOp::Neg && is_index_type(e.type()))
    return Binary{BinaryOp::Sub, constant(e.type(), op->op == UnaryOp::Not ? -1 : 0), op->value};
  const auto* op = e.as<Binary>();
  if (!op || !is_index_type(op->a.type())) return std::nullopt;
  if (op->op == BinaryOp::Shl && as_int(op->b).value_or(31) < 31)
    return Binary{BinaryOp::Mul, op->a, constant(e.type(), int64_t{1} << *as_int(op->b))};
  return *op;
}

bool is_inversion(const Expr& e) { return e.as<Unary>() && e.as<Unary>()->op == UnaryOp::Not; }

Expr as_unsigned(const Expr& e) {
  const DType type = unsigned_like(e.dtype());
  return e.as<Cast>() && e.as<Cast>()->value.dtype() == type ? e.as<Cast>()->value : cast(type, e);
}

/// An integer has up to three forms: as an index, which is how it was written; as a value, which
/// may wrap; and as an exact int64. A name gets a twin for each that differs.
class Rewriter final : public Mutator {
 public:
  /// `fits` says whether a subscript or a dividend that might pass int32, in some call, can be left
  /// as it is.
  Rewriter(const Function& function, const Kernel& kernel, const Facts& facts,
           std::function<bool(const Expr&)> fits)
      : facts_(facts.branch()), fits_(std::move(fits)) {
    for (const Parameter& parameter : function.parameters) {
      if (const auto* scalar = std::get_if<Var>(&parameter)) known_[scalar->id()].is_open = true;
    }
    for (size_t axis = 0; axis < kernel.blocks.size(); ++axis)
      count(kernel.blocks[axis], kernel.grid[axis]);
    count(kernel.thread, i32(kernel.threads));
  }

  using Mutator::mutate;
  Expr mutate(const Expr& e) override { return index(e); }

  Stmt mutate(const Stmt& s) override {
    if (const auto* op = s.as<Let>()) return let(*op, s.loc());
    if (const auto* op = s.as<For>()) count(op->var, op->extent);
    if (const auto* op = s.as<Parallel>()) {
      for (size_t axis = 0; axis < op->vars.size(); ++axis)
        count(op->vars[axis], op->extents[axis]);
    }
    if (const auto* op = s.as<Store>()) return {s.loc(), write(*op)};
    if (const auto* op = s.as<Update>()) {
      Update update = write(*op);
      if (op->expected) update.expected = value(op->expected);
      return {s.loc(), update};
    }
    if (const auto* op = s.as<Fill>())
      return {s.loc(), Fill{at(op->destination), value(op->value)}};
    if (const auto* op = s.as<Copy>()) {
      Copy copy = *mutate_children(s).as<Copy>();
      copy.source = at(op->source);
      copy.destination = at(op->destination);
      return {s.loc(), copy};
    }
    return mutate_children(s);
  }

 private:
  void count(const Var& var, const Expr& extent) {
    known_[var.id()] = {.has_index = true, .is_open = makeup(extent).is_open};
  }

  Stmt let(const Let& op, const SourceLoc& loc) {
    const Expr plain = index(op.value);
    if (!plain.same_as(op.value)) facts_.define(op.var, plain);
    std::vector<Stmt> lets{{loc, Let{op.var, plain}}};
    const auto twin = [&](const Expr& form) {
      const Var var(op.var.name(), form.type());
      lets.emplace_back(loc, Let{var, form});
      facts_.define(var, form);
      return var;
    };
    known_[op.var.id()] = makeup(op.value);
    if (!is_index_type(op.var.type())) return lets.front();
    if (const Expr form = value(op.value); !equal(form, plain)) values_[op.var] = twin(form);
    if (makeup(op.value).risk != Risk::None) exacts_[op.var] = twin(exact(op.value));
    return block(lets);
  }

  template <class Op>
  Op write(Op op) {
    op.indices = subscripts(op.buffer, op.indices);
    op.value = value(op.value);
    return op;
  }

  Region at(Region region) {
    region.origin = subscripts(region.buffer, region.origin);
    return region;
  }

  std::vector<Expr> subscripts(const Buffer& buffer, std::vector<Expr> indices) {
    for (size_t axis = 0; axis < indices.size(); ++axis) {
      const bool is_long = buffer->shape[axis].dtype() == DType::I64;
      const Makeup m = makeup(indices[axis]);
      // Where the ranges are known, the index does get that large, and must not wrap into the axis.
      const bool widens =
          m.risk != Risk::None && (is_long || !m.is_open || (is_exact(m) && !fits_(indices[axis])));
      indices[axis] = widens ? exact(indices[axis]) : index(indices[axis]);
    }
    return indices;
  }

  Expr index(const Expr& e) {
    if (const auto* op = e.as<Load>()) return load(op->buffer, subscripts(op->buffer, op->indices));
    if (const auto* op = e.as<Address>())
      return address(op->buffer, subscripts(op->buffer, op->indices));
    if (const auto* op = e.as<Bitcast>()) return bitcast(e.dtype(), value(op->value));
    if (const auto* op = e.as<Cast>(); op && is_index_type(op->value.type())) {
      const Makeup m = makeup(op->value);
      const bool is_count = is_float(e.dtype()) && !m.has_data && !m.has_index;
      const bool widens = e.dtype() == DType::I64 || is_count ? m.risk != Risk::None : is_exact(m);
      return cast(e.dtype(), widens                    ? exact(op->value)
                             : is_index_type(e.type()) ? index(op->value)
                                                       : value(op->value));
    }
    const auto op = as_binary(e);
    if (op ? may_cancel(*op) : e.as<Unary>() && is_exact(makeup(e)))
      return cast(e.dtype(), saturated(exact(e)));
    if (!op || is_modular(op->op)) return mutate_children(e);
    const Makeup m = makeup(op->a).with(makeup(op->b));
    if (needs_high_bits(*op, m)) {
      if (is_division(op->op) && !m.has_data && as_int(op->b) && fits_(op->a))
        return mutate_children(e);
      const Expr result = binary(op->op, exact(op->a), exact(op->b));
      return cast(e.dtype(), makeup(e).risk != Risk::None ? saturated(result) : result);
    }
    // The bits of a large product of data are a hash, wherever they go.
    const bool is_place = m.has_index && (m.risk != Risk::Real || is_comparison(op->op));
    if (is_place || keeps_magnitude(op->op)) return mutate_children(e);
    return binary(op->op, value(op->a), value(op->b));
  }

  /// An index that is far outside an axis stays outside it, and one with a limit keeps that.
  Expr saturated(Expr wide) const {
    const Interval range = facts_.range(wide);
    if (range.min < INT32_MIN) wide = max(wide, INT32_MIN);
    return range.max > INT32_MAX ? min(wide, INT32_MAX) : wide;
  }

  /// Two numbers that are far outside an axis may have a difference that is inside.
  bool may_cancel(const Binary& op) {
    if (op.op != BinaryOp::Sub) return false;
    const Makeup a = makeup(op.a);
    const Makeup b = makeup(op.b);
    return is_exact(a) && is_exact(b) && a.with(b).is_clipped;
  }

  static bool needs_high_bits(const Binary& op, const Makeup& operands) {
    if (operands.risk == Risk::None) return false;
    const bool divides = is_division(op.op) && !is_power_of_two(as_int(op.b).value_or(0));
    if (operands.has_data) return divides && keeps_magnitude(op.op) && operands.risk == Risk::Real;
    if (divides) return true;
    const bool keeps_low_bits =
        op.op == BinaryOp::Mod || (op.op >= BinaryOp::And && op.op <= BinaryOp::Shl);
    return operands.risk == Risk::Real && !keeps_low_bits;
  }

  Expr value(const Expr& e) {
    if (!is_index_type(e.type())) return index(e);
    if (e.as<Variable>()) return values_.contains(Var::from(e)) ? values_.at(Var::from(e)) : e;
    const Makeup m = makeup(e);
    if (!m.has_data) return m.risk == Risk::Real ? cast(e.dtype(), exact(e)) : index(e);
    if (const auto* op = e.as<Select>())
      return select(index(op->condition), value(op->if_true), value(op->if_false));
    if (const auto* op = e.as<Cast>()) return cast(e.dtype(), value(op->value));
    if (const auto op = as_binary(e); op && !is_inversion(e)) {
      const Expr a = value(op->a);
      const Expr b = value(op->b);
      if (is_modular(op->op) && m.may_wrap)
        return cast(e.dtype(), binary(op->op, as_unsigned(a), as_unsigned(b)));
      return e.as<Binary>() && e.as<Binary>()->op == BinaryOp::Shl
                 ? binary(BinaryOp::Shl, a, value(e.as<Binary>()->b))
                 : binary(op->op, a, b);
    }
    const auto* op = e.as<Unary>();
    return op ? unary(op->op, value(op->value)) : index(e);
  }

  Expr exact(const Expr& e) {
    if (makeup(e).risk == Risk::None) return cast(DType::I64, index(e));
    if (e.as<Variable>()) return exacts_.at(Var::from(e));
    if (const auto* op = e.as<Cast>()) return exact(op->value);
    if (const auto* op = e.as<Select>())
      return select(index(op->condition), exact(op->if_true), exact(op->if_false));
    const auto op = as_binary(e);
    return op ? binary(op->op, exact(op->a), exact(op->b))
              : unary(UnaryOp::Abs, exact(e.as<Unary>()->value));
  }

  Makeup makeup(const Expr& e) {
    if (e.as<IntImm>()) return {};
    if (const auto found = known_.find(e.id()); found != known_.end()) return found->second;
    const Makeup result = analyse(e);
    return known_[e.id()] = result;
  }

  Makeup analyse(const Expr& e) {
    if (e.as<Variable>()) return {.has_index = true, .is_open = true};
    if (!is_index_type(e.type()) || e.as<Load>() || e.as<Bitcast>()) return kData;
    if (const auto* op = e.as<Select>())
      return makeup(op->if_true).with(makeup(op->if_false)).with(of_test(op->condition));
    if (const auto* op = e.as<Cast>(); op && op->value.dtype() == DType::Bool)
      return of_test(op->value);
    if (const auto* op = e.as<Cast>())
      return e.dtype() == DType::I64 ? makeup(op->value) : settled(makeup(op->value));
    const auto op = as_binary(e);
    if (!op) {
      const Makeup m = makeup(e.as<Unary>()->value);
      return is_exact(m) && e.dtype() == DType::I32 ? m.with({.is_clipped = true}) : settled(m);
    }
    Makeup result = makeup(op->a).with(makeup(op->b));
    if (result.has_data && (op->op == BinaryOp::Xor || op->op == BinaryOp::Or)) return kData;
    // After an exclusive or, the bits are a hash.
    const bool carries = is_exact(result) && op->op != BinaryOp::Xor && op->op != BinaryOp::Shl;
    if (!keeps_magnitude(op->op) && !carries) return settled(result);
    if (!is_modular(op->op)) {
      const bool fits =
          !result.has_data && result.risk != Risk::None &&
          facts_.range(binary(op->op, exact(op->a), exact(op->b))).within(INT32_MIN, INT32_MAX);
      result.may_wrap = false;
      result.is_clipped = is_exact(result);
      return fits ? settled(result) : result;
    }
    if (!outgrows(*op)) return result.with({.is_scaled = op->op == BinaryOp::Mul});
    result.risk = std::max(result.risk, risk_of(*op, result));
    return result.with({.is_scaled = op->op == BinaryOp::Mul, .may_wrap = true});
  }

  Makeup of_test(const Expr& condition) {
    return {.has_data = any_expr(condition, [&](const Expr& part) {
              return part.as<Load>() || (part.as<Variable>() && makeup(part).has_data);
            })};
  }

  static bool is_exact(const Makeup& m) { return m.risk == Risk::Real && !m.has_data; }

  static Makeup settled(const Makeup& m) {
    return {m.has_data, m.has_index, m.is_open, m.is_scaled};
  }

  /// For an operation that outgrows its type.
  static Risk risk_of(const Binary& op, const Makeup& operands) {
    if (op.a.dtype() == DType::I64 && !operands.has_data) return Risk::None;
    if (!operands.is_open) return Risk::Real;
    if (op.op != BinaryOp::Mul) return Risk::None;
    const int64_t size = std::abs(as_int(op.b).value_or(as_int(op.a).value_or(INT32_MAX)));
    const bool makes_origin =
        size <= kLargestTileSize && (!operands.is_scaled || is_power_of_two(size));
    return makes_origin ? Risk::Remote : Risk::Real;
  }

  bool outgrows(const Binary& op) {
    // As written, a quotient seems no larger than it could be if its dividend had fitted, and data
    // seems not to have wrapped.
    const auto range = [&](const Expr& e) {
      return facts_.range(makeup(e).has_data ? value(e) : index(e));
    };
    const Interval a = range(op.a);
    const Interval b = range(op.b);
    const long double limit = std::ldexp(1.0L, bits(op.a.dtype()) - 1);
    for (const long double x : {a.min, a.max}) {
      for (const long double y : {b.min, b.max}) {
        const long double corner = op.op == BinaryOp::Add   ? x + y
                                   : op.op == BinaryOp::Sub ? x - y
                                                            : x * y;
        if (corner < -limit || corner >= limit) return true;
      }
    }
    return false;
  }

  Facts facts_;
  std::function<bool(const Expr&)> fits_;
  std::unordered_map<const void*, Makeup> known_;
  std::map<Var, Expr> values_, exacts_;
};

}  // namespace

Expr subscripts_fit(const Function& function) {
  const Magnitudes magnitudes(function.body);
  const Facts facts(function, {});
  std::set<Expr, StructuralLess> bounds;
  for_each<Kernel>(function.body, [&](const Kernel& kernel) {
    Rewriter(function, kernel, facts, [&](const Expr& subscript) {
      if (const Expr bound = magnitudes.bound(subscript)) bounds.insert(bound);
      return true;
    }).mutate(kernel.body);
  });
  Expr all = boolean(true);
  for (const Expr& bound : bounds) all = both(all, lt(bound, Magnitudes::kTooLarge));
  return all;
}

Stmt rule_out_overflow(const Function& function, const Assumptions& assumptions) {
  const Magnitudes magnitudes(function.body);
  const Facts facts(function, assumptions);
  const auto fits = [&](const Expr& subscript) {
    return assumptions.subscripts_fit && magnitudes.bound(subscript);
  };
  return rewrite<Kernel>(function.body, [&](Kernel kernel, const Stmt& s) {
    kernel.body = Rewriter(function, kernel, facts, fits).mutate(kernel.body);
    return Stmt(s.loc(), kernel);
  });
}

}  // namespace tw
