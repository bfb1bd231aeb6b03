#include "emit/cuda_atomics.h"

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
  std::string places = cat(result.empty() ? "" : "%0, ", "[%", first, ']');
  std::string inputs = R"("l"(place))";
  for (size_t i = 0; i < operands.size(); ++i) {
    places += cat(", %", first + 1 + i);
    inputs += cat(", \"", constraint(dtype), "\"(", operands[i], ')');
  }
  return cat("  asm volatile(\"", mnemonic, ".relaxed.", ptx_scope(op.reach), action, ".b",
             bits(dtype), ' ', places,
             ";\" : ", result.empty() ? "" : cat("\"=", constraint(dtype), "\"(", result, ')'),
             " : ", inputs, " : \"memory\");\n");
}

/// CUDA's own function, if it has one.
std::string built_in(const Update& op, const AtomicNames& names) {
  const DType dtype = op.buffer->dtype;
  const std::string scope = op.reach == Reach::Device ? "" : cat('_', op.reach);
  if (bytes(dtype) < 4) return {};
  if (op.kind == UpdateKind::Replace) {
    return cat("  return ", names.from_bits, "(atomicExch", scope, "((", names.bits, "*)place, ",
               names.to_bits, "(value)));\n");
  }
  if (op.op != BinaryOp::Add && is_float(dtype)) return {};
  const char* verb = op.op == BinaryOp::Add   ? "Add"
                     : op.op == BinaryOp::Min ? "Min"
                     : op.op == BinaryOp::Max ? "Max"
                     : op.op == BinaryOp::And ? "And"
                     : op.op == BinaryOp::Or  ? "Or"
                                              : "Xor";
  const bool compares = op.op == BinaryOp::Min || op.op == BinaryOp::Max;
  return cat("  return atomic", verb, scope,
             dtype == DType::I64 && !compares ? "((u64*)place" : "(place", ", value);\n");
}

}  // namespace

std::string cuda_atomic(const Update& op, const AtomicNames& names) {
  const DType dtype = op.buffer->dtype;
  const auto as_bits = [&](const std::string& x) { return cat(names.to_bits, '(', x, ')'); };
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
      cat(read, "  for (;;) {\n    const ", names.bits, " before = seen;\n    const ", names.type,
          " old = ", names.from_bits, "(seen);\n  ",
          on_bits(op, "atom", ".cas", "seen", {"before", as_bits(names.combination())}),
          "    if (seen == before) break;\n  }\n");
  if (op.kind != UpdateKind::Combine || op.op != BinaryOp::Add || !is_narrow_float(dtype))
    return begin + retry + end;
  return cat(begin, "#if __CUDA_ARCH__ >= ", dtype == DType::F16 ? 700 : 900,
             "\n  asm volatile(\"atom.", ptx_scope(op.reach), ".add.noftz.", names.type,
             R"( %0, [%1], %2;" : "=h"(seen) : "l"(place), "h"(value) : "memory");)", "\n#else\n",
             retry, "#endif\n", end);
}

}  // namespace tw
