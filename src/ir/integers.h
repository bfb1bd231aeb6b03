#pragma once

#include <optional>

#include "ir/expr.h"
#include "support/integer.h"

/// The meaning of integer arithmetic. It is inline because every call of a kernel computes its
/// sizes with it, and returning an optional from another file takes longer than the arithmetic.
namespace tw {

/// `value` wrapped into the range of an integer or bool type.
inline int64_t wrap(DType type, int64_t value) {
  if (type == DType::Bool) return value != 0 ? 1 : 0;
  const int unused = 64 - bits(type);
  const uint64_t raised = static_cast<uint64_t>(value) << unused;
  return is_signed(type) ? static_cast<int64_t>(raised) >> unused
                         : static_cast<int64_t>(raised >> unused);
}

/// What `op` gives for two integers of `type`; nothing if that is undefined.
[[gnu::always_inline]] inline std::optional<int64_t> evaluate(BinaryOp op, DType type, int64_t a,
                                                              int64_t b) {
  const auto ua = static_cast<uint64_t>(a);
  const auto ub = static_cast<uint64_t>(b);
  const auto wrapped = [&](uint64_t value) { return wrap(type, static_cast<int64_t>(value)); };
  const bool less = is_signed(type) ? a < b : ua < ub;
  switch (op) {
    case BinaryOp::Add: return wrapped(ua + ub);
    case BinaryOp::Sub: return wrapped(ua - ub);
    case BinaryOp::Mul: return wrapped(ua * ub);
    case BinaryOp::Div:
    case BinaryOp::TruncDiv:
      if (b == 0) return std::nullopt;
      if (!is_signed(type)) return wrapped(ua / ub);
      if (b == -1) return wrapped(0 - ua);
      return op == BinaryOp::Div ? floor_div(a, b) : a / b;
    case BinaryOp::Mod:
    case BinaryOp::TruncMod:
      if (b == 0) return std::nullopt;
      if (!is_signed(type)) return wrapped(ua % ub);
      if (b == -1) return 0;
      return op == BinaryOp::Mod ? floor_mod(a, b) : a % b;
    case BinaryOp::Min: return less ? a : b;
    case BinaryOp::Max: return less ? b : a;
    case BinaryOp::And: return a & b;
    case BinaryOp::Or: return a | b;
    case BinaryOp::Xor: return a ^ b;
    case BinaryOp::Shl:
    case BinaryOp::Shr:
      if (b < 0 || b >= bits(type)) return std::nullopt;
      if (op == BinaryOp::Shl) return wrapped(ua << b);
      return is_signed(type) ? a >> b : wrapped(ua >> b);
    case BinaryOp::Eq: return a == b;
    case BinaryOp::Ne: return a != b;
    case BinaryOp::Lt: return less;
    case BinaryOp::Le: return less || a == b;
    default: return std::nullopt;
  }
}

}  // namespace tw
