#include "export/c_writer.h"

#include "emit/identifiers.h"

namespace tw {
namespace {

std::string quoted(const Expr& e) { return string_literal(tw::text(e)); }

std::string wrapped(DType dtype, const std::string& value) {
  return cat("(int64_t)(", c_type(dtype), ")(", value, ')');
}

/// An int32 that overflows is an error, and other types wrap.
std::string fitted(const Expr& e, const std::string& exact) {
  return e.dtype() == DType::I32 ? cat("tw_int32(call, ", quoted(e), ", ", exact, ')')
                                 : wrapped(e.dtype(), exact);
}

}  // namespace

std::string c_type(DType dtype) {
  if (dtype == DType::Bool) return "bool";
  if (dtype == DType::F32) return "float";
  if (dtype == DType::F64) return "double";
  return cat(is_signed(dtype) ? "int" : "uint", 8 * bytes(dtype), "_t");
}

void CWriter::braces(const std::string& head, const std::function<void()>& inside) {
  line(head, " {");
  ++depth_;
  inside();
  --depth_;
  line('}');
}

std::string CWriter::declare(const void* id) { return names_[id] = cat('v', declared_++); }

std::string CWriter::list(const std::vector<Expr>& values) const {
  const std::string items = join(values, ", ", [&](const Expr& e) { return value(e); });
  return cat('{', items.empty() ? "0" : items, '}');
}

std::string CWriter::value(const Expr& e) const {
  if (const auto n = as_int(e)) return *n == INT64_MIN ? "INT64_MIN" : cat("(int64_t)", *n);
  if (e.as<Variable>()) return name_of(e.id());
  if (const auto* op = e.as<Address>()) return cat("(int64_t)", name_of(op->buffer.id()), ".data");
  if (const auto* op = e.as<Unary>()) return unary(e, *op);
  if (const auto* op = e.as<Binary>()) return binary(e, *op);
  if (const auto* op = e.as<Cast>()) return fitted(e, value(op->value));
  if (const auto* op = e.as<Bitcast>()) return wrapped(e.dtype(), value(op->value));
  const auto* op = e.as<Select>();
  ensure(op != nullptr, "the host level cannot compute ", e);
  return cat('(', value(op->condition), " ? ", value(op->if_true), " : ", value(op->if_false), ')');
}

std::string CWriter::unary(const Expr& e, const Unary& op) const {
  const std::string a = value(op.value);
  switch (op.op) {
    case UnaryOp::Not: return wrapped(e.dtype(), (e.dtype() == DType::Bool ? '!' : '~') + a);
    case UnaryOp::Neg: return fitted(e, '-' + a);
    case UnaryOp::Abs: return is_signed(e.dtype()) ? fitted(e, cat("tw_abs(", a, ')')) : a;
    case UnaryOp::Popcount: return cat("(int64_t)__builtin_popcountll(", a, ')');
    default: throw InternalError("the host level cannot compute ", e);
  }
}

std::string CWriter::binary(const Expr& e, const Binary& op) const {
  const DType type = op.a.dtype();
  const bool has_sign = is_signed(type);
  const std::string a = (has_sign ? "" : "(uint64_t)") + value(op.a);
  std::string b = value(op.b);
  if (is_division(op.op)) b = cat("tw_divisor(call, ", quoted(e), ", ", b, ')');
  if (op.op == BinaryOp::Shl || op.op == BinaryOp::Shr)
    b = cat("tw_shift(call, ", quoted(e), ", ", b, ", ", bits(type), ')');

  const auto infix = [&](std::string_view sign) { return cat(a, ' ', sign, ' ', b); };
  const auto apply = [&](std::string_view function) { return cat(function, '(', a, ", ", b, ')'); };
  const auto result = [&](const std::string& exact) { return wrapped(e.dtype(), exact); };
  switch (op.op) {
    case BinaryOp::Add: return fitted(e, infix("+"));
    case BinaryOp::Sub: return fitted(e, infix("-"));
    case BinaryOp::Mul: return fitted(e, infix("*"));
    case BinaryOp::Div: return result(has_sign ? apply("tw_floor_div") : infix("/"));
    case BinaryOp::Mod: return result(has_sign ? apply("tw_floor_mod") : infix("%"));
    case BinaryOp::TruncDiv: return result(has_sign ? apply("tw_trunc_div") : infix("/"));
    case BinaryOp::TruncMod: return result(has_sign ? apply("tw_trunc_mod") : infix("%"));
    case BinaryOp::Min: return result(apply(has_sign ? "tw_min" : "tw_unsigned_min"));
    case BinaryOp::Max: return result(apply(has_sign ? "tw_max" : "tw_unsigned_max"));
    case BinaryOp::And: return result(infix(type == DType::Bool ? "&&" : "&"));
    case BinaryOp::Or: return result(infix(type == DType::Bool ? "||" : "|"));
    case BinaryOp::Xor: return result(infix("^"));
    case BinaryOp::Shl: return result("(uint64_t)" + infix("<<"));
    case BinaryOp::Shr: return result(infix(">>"));
    case BinaryOp::Eq: return result(infix("=="));
    case BinaryOp::Ne: return result(infix("!="));
    case BinaryOp::Lt: return result(infix("<"));
    case BinaryOp::Le: return result(infix("<="));
    default: throw InternalError("the host level cannot compute ", e);
  }
}

}  // namespace tw
