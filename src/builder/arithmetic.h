#pragma once

#include "ir/operators.h"

/// Arithmetic as the language defines it. Where ir/operators.h demands matching types, these
/// promote, and what the language forbids is a CompileError. They know no source line: the front
/// end adds it.
namespace tw::language {

/// The type in which two operands meet.
DType promote(DType a, DType b);

/// `op` after promotion. Div and the other divisions are for integers; see `divide` for floats.
Expr apply(BinaryOp op, const Expr& a, const Expr& b);
Expr apply(UnaryOp op, const Expr& value);
/// Here a literal takes the type of the other operands.
Expr apply(RoundedOp op, Rounding rounding, std::vector<Expr> operands);

/// The language's `/`, which needs a float on one side.
Expr divide(const Expr& a, const Expr& b);

/// `a and b` or `a or b`, on bools only.
Expr logical(BinaryOp op, const Expr& a, const Expr& b);

Expr ceiling_divide(const Expr& a, const Expr& b);
Expr power(const Expr& base, const Expr& exponent);
Expr choose(const Expr& condition, const Expr& if_true, const Expr& if_false);
Expr reinterpret(DType to, const Expr& value);

/// Whether `value` is not zero.
Expr truth(const Expr& value);

/// An integer as an int32 or int64. `what` names its role in the error for anything else.
Expr as_index(const Expr& value, std::string_view what);

}  // namespace tw::language
