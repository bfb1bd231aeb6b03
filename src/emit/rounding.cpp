#include "emit/rounding.h"

#include <array>

#include "emit/format.h"
#include "support/text.h"

namespace tw {
namespace {

/// The product is exact in a double, and so is what its sum loses. Where anything is lost, the
/// float32 that is odd stands for the sum.
constexpr const char* kFmaToOdd =
    R"(  const f64 product = (f64)a * b, sum = product + c, part = sum - product;
  tw_word y = {.value = (f32)sum};
  const f64 lost = sum - y.value + (product - (sum - part) + (c - part));
  if (lost * 0 == 0 && lost != 0 && y.bits % 2 == 0) y.bits += (lost < 0) == (sum < 0) ? 1 : -1;
  return y.value;
)";

}  // namespace

/// Volatile numbers keep an operation from being fused, or moved past a change of mode.
std::string portable_rounding(const Rounded& op, const std::string& real) {
  const DType dtype = op.operands.front().dtype();
  if (is_narrow_float(dtype)) return kFmaToOdd;
  const std::string suffix = dtype == DType::F32 ? "f" : "";
  if (op.op == RoundedOp::Fma && op.rounding == Rounding::Nearest)
    return cat("  return __builtin_fma", suffix, "(a, b, c);\n");
  const std::string formula = std::array<std::string, 6>{"x + y",
                                                         "x * y",
                                                         "x / y",
                                                         cat("__builtin_fma", suffix, "(x, y, c)"),
                                                         cat("__builtin_sqrt", suffix, "(x)"),
                                                         "1 / __builtin_sqrt(x)"}
                                  .at(static_cast<size_t>(op.op));
  const std::string mode = std::array{"", "FE_TOWARDZERO", "FE_UPWARD", "FE_DOWNWARD"}.at(
      static_cast<size_t>(op.rounding));
  const auto enter = [&](const std::string& next) {
    return mode.empty() ? "" : cat("  fesetround(", next, ");\n");
  };
  return fmt::format(
      "  volatile {real} x = a, {second}result;\n"
      "{enter}  result = {formula};\n"
      "{leave}  return result;\n",
      "real"_a = real, "second"_a = op.operands.size() > 1 ? "y = b, " : "",
      "enter"_a = enter(mode), "formula"_a = formula, "leave"_a = enter("FE_TONEAREST"));
}

std::string cuda_rounding(const Rounded& op) {
  if (op.rounding == Rounding::Roughly)
    return op.op == RoundedOp::Div ? "__fdividef" : cat("__", op.op, 'f');
  const bool is_single = op.operands.front().dtype() == DType::F32;
  if (op.op == RoundedOp::Fma) return cat(is_single ? "__fmaf_" : "__fma_", op.rounding);
  return fmt::format("__{}{}_{}", is_single ? 'f' : 'd', text(op.op), text(op.rounding));
}

}  // namespace tw
