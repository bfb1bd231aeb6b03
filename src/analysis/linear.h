#pragma once

#include <map>

#include "ir/operators.h"

namespace tw {

/// An int32 or int64 expression as a constant plus multiples of terms that are not sums themselves.
/// Equal sums have equal forms, however they were written.
struct Linear {
  DType type;
  int64_t offset = 0;
  std::map<Expr, int64_t, StructuralLess> terms{};
  bool overflowed = false;  ///< A number outgrew the type, so the form means nothing.

  static Linear of(const Expr& e);

  /// Adds `factor` times `e`.
  void add(const Expr& e, int64_t factor);

  int64_t coefficient(const Expr& term) const;
  Expr expr() const;
};

constexpr bool is_index_type(Type type) { return type == DType::I32 || type == DType::I64; }

/// If `e` is `rest + var`, where `rest` does not use `var`: `rest`.
Expr without_unit_term(const Expr& e, const Var& var);

}  // namespace tw
