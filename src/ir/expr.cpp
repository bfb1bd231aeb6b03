#include "ir/expr.h"

#include <array>
#include <atomic>

#include "support/error.h"

namespace tw {
namespace {

std::atomic<uint64_t> next_serial;

}  // namespace

Var::Var(std::string name, Type type) : Expr(type, Variable{std::move(name), next_serial++}) {}

Var Var::from(const Expr& e) {
  ensure(e.as<Variable>() != nullptr, e, " is not a variable");
  Var var;
  static_cast<Expr&>(var) = e;
  return var;
}

std::optional<int64_t> as_int(const Expr& e) {
  if (const auto* imm = e.as<IntImm>()) return imm->value;
  return std::nullopt;
}

std::string to_string(UnaryOp op) {
  constexpr std::array kNames{
      "not",  "neg",  "abs",   "popcount", "floor", "ceil",  "trunc", "round", "sqrt",  "rsqrt",
      "exp",  "exp2", "exp10", "log",      "log2",  "log10", "log1p", "sin",   "cos",   "tan",
      "asin", "acos", "atan",  "sinh",     "cosh",  "tanh",  "asinh", "acosh", "atanh", "erf"};
  static_assert(kNames.size() == static_cast<size_t>(UnaryOp::Erf) + 1);
  return kNames[static_cast<size_t>(op)];
}

std::string to_string(BinaryOp op) {
  constexpr std::array kNames{"+",   "-",   "*",     "/",     "%",    "truncdiv", "truncmod", "min",
                              "max", "pow", "atan2", "hypot", "fmod", "ldexp",    "copysign", "&",
                              "|",   "^",   "<<",    ">>",    "==",   "!=",       "<",        "<="};
  static_assert(kNames.size() == static_cast<size_t>(BinaryOp::Le) + 1);
  return kNames[static_cast<size_t>(op)];
}

std::string to_string(RoundedOp op) {
  constexpr std::array kNames{"add", "mul", "div",  "fma", "sqrt", "rsqrt",
                              "exp", "log", "log2", "sin", "cos"};
  static_assert(kNames.size() == static_cast<size_t>(RoundedOp::Cos) + 1);
  return kNames[static_cast<size_t>(op)];
}

std::string to_string(Rounding rounding) {
  return std::array{"rn", "rz", "ru", "rd", "approx"}[static_cast<size_t>(rounding)];
}

}  // namespace tw
