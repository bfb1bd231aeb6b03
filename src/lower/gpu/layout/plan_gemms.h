#pragma once

#include "lower/gpu/gpu_env.h"

namespace tw {

/// Gives each GEMM the target's first atom that can take it, and divides it among the warps; with
/// none, it becomes loops of multiply-adds. Operands that are not where the atom wants them are
/// copied there. Afterwards, c is a whole 32-bit fragment, b is shared, and a is shared or a whole
/// fragment. Any metadata is a whole fragment of the atom's words.
Stmt plan_gemms(const Stmt& body, const GpuEnv& env, Report& report);

inline const MmaAtom& atom_of(const Gemm& gemm) { return MmaAtom::named(gemm.atom); }

inline WarpTiling tiling_of(const Gemm& gemm) {
  return {&atom_of(gemm), gemm.m(), gemm.n(), gemm.warps_m, gemm.warps_n};
}

/// The accumulator, and then any other operands that are in registers.
inline std::vector<Buffer> fragments_of(const Gemm& gemm) {
  std::vector fragments{gemm.c.buffer};
  for (const auto input : gemm.inputs()) {
    if ((gemm.*input).buffer.in(Scope::Fragment)) fragments.push_back((gemm.*input).buffer);
  }
  return fragments;
}

/// Whether a statement is a GEMM that can run on while its threads do other work.
inline bool is_warpgroup_gemm(const Stmt& s) {
  return s.as<Gemm>() && atom_of(*s.as<Gemm>()).is_asynchronous;
}

/// Why these threads cannot issue an atom, whatever they multiply.
std::optional<Declined> obstacle_to_issuing(const MmaAtom& atom, const GpuEnv& env);

/// Whether K is the contiguous axis of the operand.
inline bool a_is_k_major(const Gemm& gemm) { return !gemm.transpose_a; }
inline bool b_is_k_major(const Gemm& gemm) { return gemm.transpose_b; }

/// Whether a region is a matrix on its buffer's last two axes.
inline bool is_on_last_axes(const Region& region) {
  return region.rank() == 2 && region.axes[0] == region.buffer.rank() - 2;
}

}  // namespace tw
