#pragma once

#include "primitives/parts/script.h"

/// What the lanes of a whole warp do together, with an item each.
namespace tw::primitives {

inline constexpr int kLanes = 32;

inline Expr lane_of(Script& s) { return s.builder.thread() % kLanes; }
inline Expr warp_of(Script& s) { return s.builder.thread() / kLanes; }
inline void sync_warp(Script& s) { s.builder.warp_barrier(i32(-1)); }

/// `item` as it is in another lane, which counts modulo 32.
Tuple shuffle(Script& s, const Tuple& item, const Expr& lane);

/// In each of the first `lanes`, the total of the items up to its own. If `place` is given,
/// it counts within segments of up to `lanes`, each of which starts afresh.
Tuple scan_warp(Script& s, Tuple item, const Combiner& op, int64_t lanes = kLanes,
                const Expr& place = {});

/// In every lane, the total of the items of the first `count`, of which there is at least one.
Tuple reduce_warp(Script& s, const Tuple& item, const Combiner& op, const Expr& count);

/// In lane i, the item that comes i-th in a stable sort.
Tuple sort_warp(Script& s, const Tuple& item, const Less& less);

}  // namespace tw::primitives
