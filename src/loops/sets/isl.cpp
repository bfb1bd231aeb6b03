/// Between expressions and isl's objects.

#include "loops/sets/isl.h"

#include <isl/id.h>
#include <isl/options.h>
#include <isl/space.h>
#include <isl/val.h>

#include <algorithm>
#include <set>

#include "analysis/linear.h"
#include "support/error.h"

namespace tw::loops {
namespace {

/// isl counts allocations and pivots. So many take some seconds.
constexpr unsigned long kBudget = 2'000'000;

// These two are never destroyed, as sets may outlive `main`.
std::recursive_mutex& turns() {
  static auto& mutex = *new std::recursive_mutex;
  return mutex;
}

/// The variables that have identifiers, which point here.
std::set<Var>& named() {
  static auto& all = *new std::set<Var>;
  return all;
}

Var variable_of(isl_id* taken) {
  const auto id = Isl::own(taken, isl_id_free);
  return *static_cast<const Var*>(isl_id_get_user(id.get()));
}

isl_val* number(int64_t n) { return isl_val_int_from_si(Isl::context(), n); }
isl_set* everything() { return isl_set_universe(isl_space_params_alloc(Isl::context(), 0)); }

isl_pw_aff* value(const Expr& e) {
  if (const auto n = as_int(e)) return isl_pw_aff_val_on_domain(everything(), number(*n));
  if (e.as<Variable>())
    return isl_pw_aff_param_on_domain_id(everything(), Isl::id_of(Var::from(e)));
  if (const auto* op = e.as<Cast>()) return value(op->value);
  if (const auto* op = e.as<Unary>()) return isl_pw_aff_neg(value(op->value));
  if (const auto* op = e.as<Select>()) {
    isl_set* holds = Isl::where(op->condition);
    isl_pw_aff* otherwise = isl_pw_aff_subtract_domain(value(op->if_false), isl_set_copy(holds));
    return isl_pw_aff_union_add(isl_pw_aff_intersect_params(value(op->if_true), holds), otherwise);
  }
  const Binary& op = *e.as<Binary>();
  isl_pw_aff* a = value(op.a);
  const auto quotient = [&](int64_t by) {
    return isl_pw_aff_floor(isl_pw_aff_scale_down_val(a, number(by)));
  };
  switch (op.op) {
    case BinaryOp::Add: return isl_pw_aff_add(a, value(op.b));
    case BinaryOp::Sub: return isl_pw_aff_sub(a, value(op.b));
    case BinaryOp::Mul: return isl_pw_aff_mul(a, value(op.b));
    case BinaryOp::Min: return isl_pw_aff_min(a, value(op.b));
    case BinaryOp::Max: return isl_pw_aff_max(a, value(op.b));
    case BinaryOp::TruncDiv: return isl_pw_aff_tdiv_q(a, value(op.b));
    case BinaryOp::TruncMod: return isl_pw_aff_tdiv_r(a, value(op.b));
    case BinaryOp::Mod: return isl_pw_aff_mod_val(a, number(*as_int(op.b)));
    case BinaryOp::Shl: return isl_pw_aff_scale_val(a, number(int64_t{1} << *as_int(op.b)));
    case BinaryOp::Shr: return quotient(int64_t{1} << *as_int(op.b));
    default: return quotient(*as_int(op.b));
  }
}

/// Where `e` may be `wanted`.
isl_set* where_it_is(const Expr& e, bool wanted) {
  if (const auto known = as_int(e)) {
    return (*known != 0) == wanted ? everything()
                                   : isl_set_empty(isl_space_params_alloc(Isl::context(), 0));
  }
  if (const auto* op = e.as<Unary>()) return where_it_is(op->value, !wanted);
  const auto* op = e.as<Binary>();
  if (op && (op->op == BinaryOp::And || op->op == BinaryOp::Or)) {
    isl_set* a = where_it_is(op->a, wanted);
    isl_set* b = where_it_is(op->b, wanted);
    return (op->op == BinaryOp::And) == wanted ? isl_set_intersect(a, b) : isl_set_union(a, b);
  }
  if (!is_affine(e)) return everything();
  isl_pw_aff* a = value(op->a);
  isl_pw_aff* b = value(op->b);
  if (op->op == BinaryOp::Lt) return (wanted ? isl_pw_aff_lt_set : isl_pw_aff_ge_set)(a, b);
  if (op->op == BinaryOp::Le) return (wanted ? isl_pw_aff_le_set : isl_pw_aff_gt_set)(a, b);
  return ((op->op == BinaryOp::Eq) == wanted ? isl_pw_aff_eq_set : isl_pw_aff_ne_set)(a, b);
}

Expr index_constant(int64_t n) { return n == wrap(DType::I32, n) ? i32(n) : i64(n); }

}  // namespace

bool is_affine(const Expr& e) {
  const bool is_condition = e.type() == DType::Bool;
  if (!is_condition && !is_index_type(e.type())) return false;
  if (e.as<IntImm>()) return true;
  if (e.as<Variable>()) return !is_condition;
  if (const auto* op = e.as<Cast>())
    return !is_condition && is_index_type(op->value.type()) && is_affine(op->value);
  if (const auto* op = e.as<Unary>())
    return op->op == (is_condition ? UnaryOp::Not : UnaryOp::Neg) && is_affine(op->value);
  if (const auto* op = e.as<Select>()) {
    return !is_condition && is_affine(op->condition) && is_affine(op->if_true) &&
           is_affine(op->if_false);
  }
  const auto* op = e.as<Binary>();
  if (!op || !is_affine(op->a) || !is_affine(op->b)) return false;
  if (is_comparison(op->op)) return is_index_type(op->a.type());
  if (is_condition) return op->op == BinaryOp::And || op->op == BinaryOp::Or;
  const int64_t by = as_int(op->b).value_or(-1);
  if (is_division(op->op)) return by > 0;
  if (op->op == BinaryOp::Shl || op->op == BinaryOp::Shr) return by >= 0 && by < 31;
  if (op->op == BinaryOp::Mul) return as_int(op->a) || as_int(op->b);
  return op->op <= BinaryOp::Max;
}

Isl::Isl() : turn_(turns()) { isl_ctx_reset_operations(context()); }

isl_ctx* Isl::context() {
  static isl_ctx* const context = [] {
    isl_ctx* made = isl_ctx_alloc();
    isl_options_set_on_error(made, ISL_ON_ERROR_CONTINUE);
    isl_ctx_set_max_operations(made, kBudget);
    return made;
  }();
  return context;
}

void Isl::fail() {
  const bool is_spent = isl_ctx_last_error(context()) == isl_error_quota;
  const char* message = isl_ctx_last_error_msg(context());
  const std::string reason = message != nullptr ? message : "no reason";
  isl_ctx_reset_error(context());
  if (is_spent) throw CompileError({}, "these loops are too intricate to be analysed exactly");
  throw InternalError("isl failed: ", reason);
}

bool Isl::checked(isl_bool answer) {
  if (answer == isl_bool_error) fail();
  return answer == isl_bool_true;
}

isl_id* Isl::id_of(const Var& var) {
  // isl hands back the same identifier for the same name and address.
  Var* entry = const_cast<Var*>(&*named().insert(var).first);
  return isl_id_set_free_user(isl_id_alloc(context(), var.name().c_str(), entry), [](void* user) {
    named().erase(named().find(*static_cast<const Var*>(user)));
  });
}

isl_set* Isl::where(const Expr& condition) { return where_it_is(condition, true); }

Vars Isl::variables(isl_set* set) {
  Vars vars;
  for (int i = 0; i < isl_set_dim(set, isl_dim_param); ++i)
    vars.push_back(variable_of(isl_set_get_dim_id(set, isl_dim_param, i)));
  return vars;
}

isl_set* Isl::over(const Set& set, const Vars& dimensions) {
  isl_space* space = isl_space_params_alloc(context(), 0);
  for (const Var& var : dimensions) space = isl_space_add_param_id(space, id_of(var));
  isl_set* aligned = isl_set_from_params(isl_set_align_params(copy(set), space));
  return isl_set_move_dims(aligned, isl_dim_set, 0, isl_dim_param, 0, dimensions.size());
}

int64_t Isl::integer(isl_val* taken) {
  const auto n = own(taken, isl_val_free);
  if (isl_val_cmp_si(n.get(), INT64_MAX) > 0 || isl_val_cmp_si(n.get(), -INT64_MAX) < 0)
    throw CompileError({}, "a bound of these loops does not fit 64 bits");
  return isl_val_get_num_si(n.get());
}

Expr Isl::expression(isl_aff* aff, const Vars& dimensions) {
  const auto whole =
      own(isl_aff_scale_val(isl_aff_copy(aff), isl_aff_get_denominator_val(aff)), isl_aff_free);
  const auto space = own(isl_aff_get_domain_space(aff), isl_space_free);
  const auto term = [&](isl_dim_type type, int i) -> Expr {
    if (type == isl_dim_in) return dimensions.at(i);
    if (type == isl_dim_param) return variable_of(isl_space_get_dim_id(space.get(), type, i));
    const auto ratio = own(isl_aff_get_div(whole.get(), i), isl_aff_free);
    return index_binary(BinaryOp::Div, expression(ratio.get(), dimensions),
                        index_constant(integer(isl_aff_get_denominator_val(ratio.get()))));
  };
  std::vector<std::pair<int64_t, Expr>> terms;
  for (const isl_dim_type type : {isl_dim_in, isl_dim_param, isl_dim_div}) {
    for (int i = 0; i < isl_aff_dim(whole.get(), type); ++i) {
      if (const int64_t factor = integer(isl_aff_get_coefficient_val(whole.get(), type, i)))
        terms.emplace_back(factor, term(type, i));
    }
  }
  terms.emplace_back(integer(isl_aff_get_constant_val(whole.get())), i32(1));
  const bool is_wide = std::ranges::any_of(terms, [](const auto& t) {
    return t.second.dtype() == DType::I64 ||
           index_constant(std::abs(t.first)).dtype() == DType::I64;
  });
  Expr sum = is_wide ? i64(0) : i32(0);
  for (const auto& [factor, e] : terms) {
    const Expr magnitude = cast(sum.dtype(), e) * std::abs(factor);
    sum = factor > 0 ? sum + magnitude : sum - magnitude;
  }
  return sum;
}

}  // namespace tw::loops
