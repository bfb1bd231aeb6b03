#pragma once

#include <string>
#include <vector>

#include "ir/opcode.h"
#include "layout/fragment_layout.h"
#include "target/target.h"

/// The instruction table: how each of NVIDIA's is written, and where all matrix instructions keep
/// their operands.
namespace tw {

struct AsmOperand {
  std::string name;
  std::string constraint;  ///< As in inline assembly: "r", "l", "+f" and so on.
  int registers = 0;       ///< If positive, the operand is a run of this many 32-bit registers.
  bool is_pointer = false;
};

struct AsmTemplate {
  std::string name;  ///< An identifier that tells this form from all others.
  std::string text;  ///< PTX in which `$name` stands for an operand, or its registers in a row.
  std::vector<AsmOperand> operands;
  bool touches_memory = true;
  bool is_pure = false;  ///< It may be moved, merged or dropped, like arithmetic.
};

bool has_instruction(const GpuTarget& target, Opcode opcode);
AsmTemplate assembly(Opcode opcode, const Modifiers& modifiers);
std::string_view ptx_scope(Reach reach);

/// A warp multiplies 16 rows by 8 columns, 32 bytes deep. A warpgroup is four warps that do so
/// side by side on 64 rows, for up to 256 columns.
inline constexpr int kMmaRows = 16;
inline constexpr int kMmaColumns = 8;
inline constexpr int kMmaDepthBytes = 32;
inline constexpr int kWarpgroupWarps = 4;

/// The type in which tensor cores sum products of this type, if they take it.
std::optional<DType> tensor_core_sum(DType input);

bool wgmma_has_columns(int64_t columns, DType input);

/// How the warps of a block divide an M x N product. Tiles of 16 rows are dealt to the warps along
/// M in turn; each warp along N has one run of columns. Either may overhang.
struct WarpTiling {
  int64_t m, n;
  int warps_m, warps_n;
  bool is_mfma = false;  ///< The instruction is AMD's, for 64 lanes and 16 columns.

  int64_t instruction_columns() const { return is_mfma ? 2 * kMmaColumns : kMmaColumns; }

  int64_t row_tiles() const;     ///< Of one warp.
  int64_t warp_columns() const;  ///< A multiple of an instruction's.

  /// Slots count through an instruction's tile, then along a row of tiles, then down.
  FragmentLayout accumulator() const;

  /// For an operand `depth` deep, stored with K last or, if `k_first`, first. Slots count through
  /// one instruction's registers, then along K, then through the warp's tiles.
  FragmentLayout operand_a(int64_t depth, DType dtype, bool k_first) const;
  FragmentLayout operand_b(int64_t depth, DType dtype, bool k_first) const;
};

/// The bits of a wgmma descriptor other than its address, for an operand stored in panels `lines`
/// long and `width_bytes` wide, swizzled if that is over 16.
uint64_t descriptor_bits(int64_t width_bytes, int64_t lines, bool k_major);

}  // namespace tw
