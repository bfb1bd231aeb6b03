#pragma once

#include "lower/gpu/gpu_env.h"

/// Moving a fragment's elements to other threads.
namespace tw {

/// A fragment like another, that is laid out over the threads of a role.
Buffer with_layout(const Buffer& fragment, const FragmentLayout& layout, ThreadRange role);

/// A buffer that a statement uses in place of a fragment: a fragment of another layout, or a shared
/// tile.
struct StandIn {
  Buffer fragment, copy;
  bool written;
  SourceLoc loc;  ///< Of the statement that needs it.
};

/// `s`, after filling its stand-ins and before emptying those that it writes. Elements change
/// slots if they can, else lanes, and else go through shared memory. A move between lanes is left
/// as a Copy, for `expand_shuffles`.
Stmt with_stand_ins(const Stmt& s, const std::vector<StandIn>& stand_ins, const GpuEnv& env,
                    Report& report);

/// What `value` is in another lane. The whole warp must run this.
Expr shuffle(Code& code, const Expr& value, const Expr& lane);

Stmt expand_shuffles(const Copy& copy, const SourceLoc& loc, const GpuEnv& env);

}  // namespace tw
