#pragma once

#include <map>

#include "lower/code.h"
#include "lower/context.h"

namespace tw {

/// What the passes over one GPU kernel share. Thread numbers are the user's own, from 0 to
/// `threads()`; any threads that the compiler adds come after them.
struct GpuContext : Context {
  const GpuTarget& target;

  Var warp{"warp"};  ///< Known to the assembler to be the same in all lanes.
  Var lane{"lane"};
  Var leader{"leader", DType::Bool};  ///< True in one lane of each warp.
  Expr thread{};                      ///< The thread's number, in terms of the above if that helps.
  int barrier_id = 0;                 ///< The named barrier of the user's threads.

  int entry_registers = 0;  ///< What each thread starts with, once the launch's shape is known.

  int threads() const { return kernel.threads; }
  int whole_warps() const { return threads() / target.warp_size; }
  bool has_partial_warp() const { return threads() % target.warp_size != 0; }
  bool can_use_tma() const { return target.has_tma && options.tma && !has_partial_warp(); }

  /// Makes the user's threads wait for each other.
  void barrier(Code& code) const;

  /// The local array in which each thread keeps its part of a fragment.
  const Buffer& registers(const Buffer& fragment);

  std::map<Buffer, Buffer> register_arrays{};
};

}  // namespace tw
