#pragma once

#include "lower/gpu/layout/loop_uses.h"

namespace tw {

/// A layout for every fragment, and for each of the surveyed loops.
struct Layouts {
  std::map<Buffer, FragmentLayout> fragments;
  std::vector<FragmentLayout> loops;
  std::map<Buffer, ThreadRange> holders;  ///< The role that uses each fragment.
};

/// GEMMs fix the layouts of their operands. A loop takes the layout of a fragment that it goes
/// over, and passes it on to its other fragments; larger loops go first, and a loop with nothing to
/// follow gets what suits its memory accesses. If some loop then finds a fragment in other threads,
/// it is tried as the first to choose, and what costs least over all the loops' trips is kept.
Layouts choose_layouts(const Stmt& body, const std::vector<LoopUses>& loops, const GpuEnv& env);

/// How a loop gets at a fragment.
struct Service {
  enum Kind : uint8_t {
    InPlace,
    Reduced,    ///< Each thread keeps partial results.
    Converted,  ///< It works on a copy in `layout`.
    InMemory,   ///< It works on a copy in shared memory.
  } kind;
  std::optional<FragmentLayout> layout{};
};
Service service_for(const LoopUses& loop, const FragmentLayout& layout, const Use& use,
                    const FragmentLayout& fragment, const Facts& facts);

/// The layouts that a GEMM's atom fixes.
std::vector<std::pair<Region Gemm::*, FragmentLayout>> demands_of(const Gemm& gemm);

}  // namespace tw
