#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "target/mma_atom.h"

namespace tw {

/// What a GPU has. Passes ask this, and never look at the architecture's name.
struct GpuTarget {
  std::string arch;    ///< As its compiler spells it: "sm_90a" or "gfx942".
  int capability = 0;  ///< 86 for NVIDIA's compute capability 8.6.
  int warp_size = 32;
  int max_threads = 1024;
  int threads_per_sm = 2048;
  int64_t shared_bytes_per_block = 0;
  int64_t shared_bytes_per_sm = 0;
  int registers_per_sm = 65536;
  int typical_sms = 0;  ///< For cost models only: the number on the card is found at launch.

  bool is_amd = false;  ///< It has waves of 64 lanes, and no barrier for only some waves.
  std::vector<const MmaAtom*> atoms{};  ///< Its usual matrix instructions, the fastest first.
  std::vector<const MmaAtom*> special_atoms{};  ///< Those of other kinds, and for float64.
  bool has_matrix_loads = false;
  bool has_pair_conversions = false;
  bool has_warp_reductions = false;  ///< Of 32-bit integers, in one instruction.
  bool has_async_copy = false;       ///< With it come mbarriers.
  bool has_tma = false;              ///< With it come mbarrier byte counts, clusters and stmatrix.
  bool has_wgmma = false;            ///< With it comes setmaxnreg.
  bool has_multicast = false;        ///< TMA serves several blocks at full speed.

  /// Throws std::invalid_argument, naming the known ones, for an architecture that is not.
  static GpuTarget named(std::string_view arch);

  /// The best architecture for a card of this compute capability.
  static GpuTarget for_capability(int capability);

  /// What every chip from this one on can run, through PTX. Hopper's own instructions are in no
  /// later one, and some of those have only this one's shared memory.
  static GpuTarget portable() { return named("sm_89"); }

  /// Whether any atom takes operands of this type.
  bool multiplies(DType input) const;

  bool cubin_runs_on(int card) const { return card / 10 == capability / 10 && card >= capability; }
  bool ptx_runs_on(int card) const { return card >= capability && !has_wgmma; }
};

/// How a CPU multiplies matrices of narrow elements.
enum class Multiplier : uint8_t {
  Widening,  ///< It makes 32-bit elements of them first.
  Dots,      ///< An instruction adds to each lane the dot product of two 32-bit words.
  Tiles,     ///< AMX: it does so for 16 x 16 sums and 16 words each.
};

/// What a CPU has.
struct CpuTarget {
  std::string arch;  ///< As in a target's name: "avx2".
  int vector_bytes = 16;
  int vector_registers = 16;
  std::string compiler_flags;  ///< Space-separated flags that enable these instructions.
  Multiplier int8 = Multiplier::Widening, bfloat16 = Multiplier::Widening;

  /// Best first.
  static const std::vector<CpuTarget>& all();

  /// Throws std::invalid_argument, naming the known ones, for an architecture that is not.
  static CpuTarget named(std::string_view arch);

  /// The best one that this machine runs, and whether it runs this one. The runtime defines these.
  static CpuTarget host();
  bool runs_here() const;
};

}  // namespace tw
