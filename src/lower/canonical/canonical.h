#pragma once

#include "lower/env.h"

/// One form for one meaning, so that later passes need know no other spelling.
namespace tw {

/// A variable to which each iteration of a pipelined loop adds a constant becomes a function of the
/// loop's index.
Stmt replace_counters(const Stmt& body);

/// Whatever only moves a box between a tensor and a shared tile becomes one Copy: a loop or nest
/// over its elements, alone or with other tiles', with or without tests that restate the tensor's
/// bounds; copies of its parts; or two copies through a tile that has no other use. Rows from
/// computed places become one Parallel in the tile's shape.
Stmt recognize_copies(const Stmt& body, const Env& env);

/// A copy into a tile goes, if the same block overwrites the tile before anything uses it.
Stmt drop_dead_copies(const Stmt& body, const Env& env);

/// An integer variable that only the statements of its own block set becomes a name for each value,
/// of which the facts can then speak.
Stmt name_variables(const Stmt& body, const Env& env);

/// Where a tile that copies have used is overwritten, the new value gets a tile of its own. They
/// may still be placed in the same memory.
Stmt rename_tiles(const Stmt& body, const Env& env);

/// Makes the body of a pipelined loop of GEMMs a plain list of operations, as far as it can:
///
/// - A branch whose arms differ only in where they copy from, or in whether a GEMM clears, becomes
///   one arm with choices in it.
/// - A short inner loop of GEMMs is written out.
/// - Barriers go, where `insert_barriers` will know all that they could be for.
Stmt straighten_loops(const Stmt& body, const Env& env);

/// In loops of tile operations, a `continue` becomes a guard on the rest. A guard or a `break`
/// whose test is linear in the loop's index shortens the loop instead.
Stmt shorten_loops(const Stmt& body, const Env& env);

/// A mask is a choice, in a Parallel of a pipelined loop, between a constant and something else.
///
/// - What its test loads for a whole row or column is loaded once, into a fragment.
/// - The part of its test that is linear in the Parallel's variables is decided for the whole tile,
///   at a corner. Where that hides nothing, a version of the Parallel runs without it.
/// - A version that only zeroes an accumulator leaves that to the GEMM.
Stmt split_masks(const Stmt& body, const Env& env, Report& report);

}  // namespace tw
