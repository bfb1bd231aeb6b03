#include "emit/cuda_atomics.h"

#include "emit/format.h"
#include "target/instructions.h"

namespace tw {
namespace {

std::string_view constraint(DType dtype) {
  return bytes(dtype) == 2 ? "h" : bytes(dtype) == 4 ? "r" : "l";
}

/// A statement that runs `mnemonic` on the element's bits. Operands are given as bits too.
std::string on_bits(const Update& op, std::string_view mnemonic, std::string_view action,
                    const std::string& result, const std::vector<std::string>& operands) {
  const DType dtype = op.buffer->dtype;
  const int first = result.empty() ? 0 : 1;
  std::string places = result.empty() ? "[%0]" : "%0, [%1]";
  std::string inputs = R"("l"(place))";
  for (size_t i = 0; i < operands.size(); ++i) {
    places += cat(", %", first + 1 + i);
    inputs += fmt::format(", \"{}\"({})", constraint(dtype), operands[i]);
  }
  const std::string output =
      result.empty() ? "" : fmt::format("\"={}\"({})", constraint(dtype), result);
  return fmt::format("  asm volatile(\"{}.relaxed.{}{}.b{} {};\" : {} : {} : \"memory\");\n",
                     mnemonic, ptx_scope(op.reach), action, bits(dtype), places, output, inputs);
}

/// CUDA's own function, if it has one.
std::string built_in(const Update& op, const AtomicNames& names) {
  const DType dtype = op.buffer->dtype;
  const std::string scope = op.reach == Reach::Device ? "" : cat('_', op.reach);
  if (bytes(dtype) < 4) return {};
  if (op.kind == UpdateKind::Replace) {
    return fmt::format("  return {}(atomicExch{}(({}*)place, {}(value)));\n", names.from_bits,
                       scope, names.bits, names.to_bits);
  }
  if (op.op != BinaryOp::Add && is_float(dtype)) return {};
  const char* verb = op.op == BinaryOp::Add   ? "Add"
                     : op.op == BinaryOp::Min ? "Min"
                     : op.op == BinaryOp::Max ? "Max"
                     : op.op == BinaryOp::And ? "And"
                     : op.op == BinaryOp::Or  ? "Or"
                                              : "Xor";
  const bool compares = op.op == BinaryOp::Min || op.op == BinaryOp::Max;
  return fmt::format("  return atomic{}{}({}place, value);\n", verb, scope,
                     dtype == DType::I64 && !compares ? "(u64*)" : "");
}

}  // namespace

std::string cuda_atomic(const Update& op, const AtomicNames& names) {
  const DType dtype = op.buffer->dtype;
  const auto as_bits = [&](const std::string& x) {
    return fmt::format("{}({})", names.to_bits, x);
  };
  const std::string begin = cat("  ", names.bits, " seen;\n");
  const std::string end = cat("  return ", names.from_bits, "(seen);\n");
  const std::string read = on_bits(op, "ld", "", "seen", {});

  if (op.kind == UpdateKind::Read) return begin + read + end;
  if (op.kind == UpdateKind::Swap)
    return begin + on_bits(op, "atom", ".cas", "seen", {as_bits("expected"), as_bits("value")}) +
           end;
  if (op.kind == UpdateKind::Replace && !op.previous)
    return on_bits(op, "st", "", "", {as_bits("value")}) + "  return value;\n";
  if (std::string call = built_in(op, names); !call.empty()) return call;

  const std::string retry =
      read +
      fmt::format(
          R"(  for (;;) {{
    const {bits} before = seen;
    const {type} old = {from_bits}(seen);
  {swap}    if (seen == before) break;
  }}
)",
          "bits"_a = names.bits, "type"_a = names.type, "from_bits"_a = names.from_bits,
          "swap"_a = on_bits(op, "atom", ".cas", "seen", {"before", as_bits(names.combination())}));
  if (op.kind != UpdateKind::Combine || op.op != BinaryOp::Add || !is_narrow_float(dtype))
    return begin + retry + end;
  return fmt::format(R"({begin}#if __CUDA_ARCH__ >= {arch}
  asm volatile("atom.{scope}.add.noftz.{type} %0, [%1], %2;" : "=h"(seen) : "l"(place), "h"(value) : "memory");
#else
{retry}#endif
{end})",
                     "begin"_a = begin, "arch"_a = dtype == DType::F16 ? 700 : 900,
                     "scope"_a = ptx_scope(op.reach), "type"_a = names.type, "retry"_a = retry,
                     "end"_a = end);
}

}  // namespace tw
