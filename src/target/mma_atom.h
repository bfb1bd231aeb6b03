#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "ir/opcode.h"
#include "ir/type.h"
#include "layout/fragment_layout.h"

namespace tw {

/// One matrix instruction: what it multiplies, who issues it, and where it keeps its operands.
struct MmaAtom {
  /// The digits of a lane's number and of a register's. Those of the accumulator go along M and N.
  /// Those of A and B go along M or N, and along K in whole registers.
  struct Operand {
    std::vector<Digit> lanes, slots;

    int64_t registers() const;
  };

  std::string_view name;
  Opcode opcode;
  std::vector<DType> inputs;
  int rows = 16, columns = 8, depth_bytes = 32;  ///< Of one warp's part, as A is stored.
  Operand a, b, c;
  int most_columns = columns;  ///< It may take any multiple of `columns` up to this at once.
  int warps = 1;               ///< That issue it together, one below the other.
  /// It reads B, and perhaps A, from shared memory by descriptors, and runs until it is awaited.
  bool is_asynchronous = false;
  bool is_issued_in_halves = false;

  enum class Kind : uint8_t {
    Dense,
    Sparse,   ///< A holds two of every four terms.
    InParts,  ///< It takes float32 at its full precision, as several instructions on bfloat16.
  };
  Kind kind = Kind::Dense;

  static const MmaAtom& named(std::string_view name);

  bool takes(DType input) const;
  bool has_columns(int64_t count, DType input) const;
  int64_t depth_of_a(DType input) const { return depth_bytes / bytes(input); }
  int64_t depth(DType input) const { return depth_of_a(input) * (kind == Kind::Sparse ? 2 : 1); }
};

inline constexpr int kWarpgroupWarps = 4;

inline int64_t elements_in_register(DType dtype) { return bytes(dtype) < 4 ? 4 / bytes(dtype) : 1; }

/// A sparse instruction takes its metadata in such words, which have a bit for each term.
inline DType metadata_word(DType input) { return bytes(input) == 2 ? DType::U16 : DType::U32; }

/// The type in which tensor cores accumulate products of this type, if they take it.
std::optional<DType> tensor_core_sum(DType input);

/// How the warps of a block divide an M x N accumulator. An atom's rows are dealt to the warps
/// along M in turn; each warp along N has one run of columns. Either may overhang.
struct WarpTiling {
  const MmaAtom* atom;
  int64_t m, n;
  int warps_m, warps_n;

  int64_t row_tiles() const;     ///< Of one warp.
  int64_t warp_columns() const;  ///< A multiple of the atom's.
  int64_t column_tiles() const { return warp_columns() / atom->columns; }

  /// Slots count through an instruction's tile, then along a row of tiles, then down.
  FragmentLayout accumulator() const;
  /// For an operand `depth` deep, stored with K last or, if `k_first`, first. Slots count through
  /// one instruction's registers, then along K, then through the warp's tiles.
  FragmentLayout operand_a(int64_t depth, DType dtype, bool k_first) const;
  FragmentLayout operand_b(int64_t depth, DType dtype, bool k_first) const;
  /// For a matrix of those words. Slots count through a register, then along K, then down.
  FragmentLayout metadata(int64_t depth, DType dtype) const;
};

}  // namespace tw
