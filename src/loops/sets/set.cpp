#include "loops/sets/set.h"

#include <isl/constraint.h>
#include <isl/id.h>
#include <isl/ilp.h>
#include <isl/point.h>
#include <isl/val.h>

#include <algorithm>

#include "analysis/linear.h"
#include "loops/sets/isl.h"

namespace tw::loops {
namespace {

Set tidy(isl_set* taken) { return Isl::adopt(isl_set_coalesce(taken)); }

Set::Piece constraints_of(isl_basic_set* piece) {
  const auto list = Isl::own(isl_basic_set_get_constraint_list(piece), isl_constraint_list_free);
  Set::Piece all;
  for (int i = 0; i < isl_constraint_list_size(list.get()); ++i) {
    const auto one = Isl::own(isl_constraint_list_get_at(list.get(), i), isl_constraint_free);
    const auto value = Isl::own(isl_constraint_get_aff(one.get()), isl_aff_free);
    all.push_back(
        {Isl::expression(value.get()), Isl::checked(isl_constraint_is_equality(one.get()))});
  }
  return all;
}

/// What an equality says that a variable is; null if it does not.
Expr root_of(const Set::Constraint& constraint, const Var& var) {
  const Expr rest = substitute(constraint.value, {{var, constant(var.type(), 0)}});
  const Linear difference = Linear::of(constraint.value - rest);
  const int64_t factor = difference.coefficient(cast(rest.dtype(), var));
  if (!constraint.is_equality || factor == 0 || difference.terms.size() != 1) return {};
  return cast(var.dtype(), (factor > 0 ? 0 - rest : rest) / std::abs(factor));
}

}  // namespace

Set::Set() : Set(boolean(true)) {}
Set::Set(isl_set* taken) : set_(Isl::checked(taken)) {}

Set::Set(const Expr& condition) {
  const Isl turn;
  set_ = Isl::checked(isl_set_coalesce(Isl::where(condition)));
}

Set::Set(const Set& other) {
  const Isl turn;
  set_ = Isl::copy(other);
}

Set& Set::operator=(const Set& other) {
  Set copy(other);
  std::swap(set_, copy.set_);
  return *this;
}

Set::~Set() {
  const Isl turn;
  isl_set_free(set_);
}

Set operator&(const Set& a, const Set& b) {
  const Isl turn;
  return Isl::adopt(isl_set_intersect(Isl::copy(a), Isl::copy(b)));
}

Set operator|(const Set& a, const Set& b) {
  const Isl turn;
  return tidy(isl_set_union(Isl::copy(a), Isl::copy(b)));
}

Set operator-(const Set& a, const Set& b) {
  const Isl turn;
  return tidy(isl_set_subtract(Isl::copy(a), Isl::copy(b)));
}

Set Set::without(const Vars& vars) const {
  if (vars.empty()) return *this;
  const Isl turn;
  return tidy(isl_set_params(Isl::over(*this, vars)));
}

Set Set::substitute(const Substitution& values) const {
  const Isl turn;
  const Vars named = Isl::variables(set_);
  isl_set* renamed = Isl::copy(*this);
  Vars stand_ins;
  Expr equations = boolean(true);
  for (size_t i = 0; i < named.size(); ++i) {
    const auto value = values.find(named[i]);
    if (value == values.end()) continue;
    const Var& stand_in = stand_ins.emplace_back(named[i].name(), named[i].type());
    renamed = isl_set_set_dim_id(renamed, isl_dim_param, i, Isl::id_of(stand_in));
    equations = both(equations, index_binary(BinaryOp::Eq, stand_in, value->second));
  }
  return (Set(renamed) & equations).without(stand_ins);
}

Set Set::relaxed() const {
  const Isl turn;
  return tidy(isl_set_remove_divs(Isl::copy(*this)));
}

Set Set::hull() const {
  const Isl turn;
  return Set(isl_set_from_basic_set(
      isl_basic_set_remove_redundancies(isl_set_simple_hull(Isl::copy(relaxed())))));
}

Set Set::given(const Set& context) const {
  const Isl turn;
  return tidy(isl_set_gist(Isl::copy(*this), Isl::copy(context)));
}

bool Set::is_empty() const {
  const Isl turn;
  return Isl::checked(isl_set_is_empty(set_));
}

std::optional<int64_t> Set::greatest(const Expr& affine) const {
  const Isl turn;
  const Var goal("goal", affine.type());
  const Set joint = *this & eq(goal, affine);
  Vars all = Isl::variables(joint.set_);
  std::erase(all, goal);
  all.insert(all.begin(), goal);
  auto most = Isl::own(isl_set_dim_max_val(Isl::over(joint, all), 0), isl_val_free);
  if (!Isl::checked(isl_val_is_int(most.get()))) return std::nullopt;
  return Isl::integer(most.release());
}

std::optional<int64_t> Set::least(const Expr& affine) const {
  const auto negated = greatest(0 - affine);
  return negated ? std::optional(-*negated) : std::nullopt;
}

std::optional<Substitution> Set::solve(const Vars& unknowns) const {
  const Isl turn;
  Substitution values;
  for (const Var& var : unknowns) {
    const Set alone = without(all_but(unknowns, var));
    const Set flat(isl_set_from_basic_set(isl_set_affine_hull(Isl::copy(alone))));
    for (const Piece& piece : flat.pieces()) {
      for (const Constraint& constraint : piece) {
        if (const Expr root = root_of(constraint, var)) values.try_emplace(var, root);
      }
    }
    if (!values.contains(var)) return std::nullopt;
  }
  return values;
}

/// The least sum of magnitudes, for small numbers are the ones that a reader can follow.
Substitution Set::example(const Vars& also) const {
  const Isl turn;
  Vars all = Isl::variables(set_);
  for (const Var& var : also) {
    if (std::ranges::count(all, var) == 0) all.push_back(var);
  }
  Set nearest = *this;
  Expr distance = i64(0);
  for (const Var& var : all) {
    const Var magnitude("magnitude", var.type());
    nearest = nearest & both(le(var, magnitude), le(0 - var, magnitude));
    distance = distance + cast(DType::I64, magnitude);
  }
  nearest = nearest & eq(distance, nearest.least(distance).value());
  Substitution point;
  for (const Var& var : all) {
    point[var] = constant(var.type(), nearest.least(var).value());
    nearest = nearest & eq(var, point[var]);
  }
  return point;
}

std::vector<Set::Piece> Set::pieces() const {
  const Isl turn;
  const Set plain(isl_set_compute_divs(Isl::copy(*this)));
  const auto list = Isl::own(isl_set_get_basic_set_list(plain.set_), isl_basic_set_list_free);
  std::vector<Piece> all;
  for (int i = 0; i < isl_basic_set_list_size(list.get()); ++i) {
    const auto piece = Isl::own(isl_basic_set_list_get_at(list.get(), i), isl_basic_set_free);
    if (!Isl::checked(isl_basic_set_is_empty(piece.get())))
      all.push_back(constraints_of(piece.get()));
  }
  return all;
}

Expr Set::condition() const {
  Expr any = boolean(false);
  for (const Piece& piece : pieces()) {
    Expr all = boolean(true);
    for (const Constraint& constraint : piece) all = both(all, constraint.holds());
    any = either(any, all);
  }
  return any;
}

}  // namespace tw::loops
