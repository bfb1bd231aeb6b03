#pragma once

#include <string>
#include <vector>

#include "ir/opcode.h"
#include "target/target.h"

/// The instruction table: how each of NVIDIA's is written.
namespace tw {

struct AsmOperand {
  std::string name;
  std::string constraint;  ///< As in inline assembly: "r", "l", "+f" and so on.
  int registers = 0;       ///< If positive, the operand is a run of this many registers.
  bool is_pointer = false;
};

struct AsmTemplate {
  std::string name;  ///< An identifier that tells this form from all others.
  /// PTX in which `$name` stands for an operand, or its registers in a row; `$name0` for the first.
  std::string text;
  std::vector<AsmOperand> operands;
  bool touches_memory = true;
  bool is_pure = false;  ///< It may be moved, merged or dropped, like arithmetic.
};

bool has_instruction(const GpuTarget& target, Opcode opcode);
AsmTemplate assembly(Opcode opcode, const Modifiers& modifiers);
std::string_view ptx_scope(Reach reach);

/// The bits of a wgmma descriptor other than its address, for an operand stored in panels `lines`
/// long and `width_bytes` wide, swizzled if that is over 16.
uint64_t descriptor_bits(int64_t width_bytes, int64_t lines, bool k_major);

}  // namespace tw
