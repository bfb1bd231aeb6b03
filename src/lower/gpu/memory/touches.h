#pragma once

#include <set>
#include <tuple>

#include "analysis/footprint.h"
#include "lower/gpu/memory/owners.h"

namespace tw {

/// A use of memory that other threads could see.
struct Touch {
  Buffer buffer;
  bool writes;
  bool is_dealt;  ///< The compiler chose which thread makes it, so the program cannot order it.
  Owners::Way owner = Owners::kAnyThread;
  Footprint part{};

  bool operator<(const Touch& other) const {
    return std::tie(buffer, writes, is_dealt, owner, part) <
           std::tie(other.buffer, other.writes, other.is_dealt, other.owner, other.part);
  }
};

using Touches = std::set<Touch>;

inline void add(Touches& touches, const Touches& more) { touches.insert(more.begin(), more.end()); }

/// Those that any thread may make.
Touches touches_of(const Effects& effects, bool are_dealt);

/// Those that `role` has finished after a statement, each with the thread that it keeps an element
/// to.
Touches touches_in(const Stmt& s, ThreadRange role, const Env& env, Owners& owners);

/// Whether the compiler chooses which threads do a statement's parts.
bool is_dealt(const Stmt& s);

/// Instructions at this level order themselves, but for what they load as operands, and the tiles
/// that matrix instructions read, which an Await stands for. What a copy that is only started
/// writes counts from the wait that completes it.
Stmt without_instructions(const Stmt& body);

}  // namespace tw
