#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tw {

/// What a GPU has. Passes ask this, and never look at the architecture's name.
struct GpuTarget {
  std::string arch;  ///< As NVRTC spells it: "sm_90a".
  int warp_size = 32;
  int max_threads = 1024;
  int64_t shared_bytes_per_block = 0;
  int64_t shared_bytes_per_sm = 0;
  int registers_per_sm = 65536;
  int typical_sms = 0;  ///< For cost models only: the number on the card is found at launch.

  bool has_float8_mma = false;
  bool has_tma = false;    ///< With it come mbarrier byte counts, clusters and stmatrix.
  bool has_wgmma = false;  ///< With it comes setmaxnreg.

  /// Throws std::invalid_argument, naming the known ones, for an architecture that is not.
  static GpuTarget named(std::string_view arch);

  /// The best architecture for a card of this compute capability.
  static GpuTarget for_capability(int major, int minor);
};

/// What a CPU has.
struct CpuTarget {
  std::string arch;  ///< As in a target's name: "avx2".
  int vector_bytes = 16;
  int vector_registers = 16;
  std::string compiler_flags;     ///< Space-separated flags that enable these instructions.
  bool has_bfloat16_dot = false;  ///< One instruction adds two products of bfloat16 to a float32.

  /// Throws std::invalid_argument, naming the known ones, for an architecture that is not.
  static CpuTarget named(std::string_view arch);

  /// The best one that this machine runs, and whether it runs this one.
  static CpuTarget host();
  bool runs_here() const;
};

}  // namespace tw
