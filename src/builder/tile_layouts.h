#pragma once

#include <map>

#include "ir/stmt.h"

namespace tw {

/// The user's wish for how a shared tile lies in memory.
struct TileWish {
  int64_t line_bytes = 0;  ///< If positive: in swizzled panels this wide, as the hardware has them.
  std::vector<Var>
      indices{};  ///< Otherwise the element at these lies at `place`, in a dense array.
  std::vector<Expr> place{};
  SourceLoc loc{};
};

/// Fixes the layouts of the tiles whose addresses a program sees: as it wishes, or else row by row.
/// `seen` says of each whether the program keeps an address.
Stmt settle_tiles(const Stmt& body, const std::map<Buffer, bool>& seen,
                  const std::map<Buffer, TileWish>& wishes);

}  // namespace tw
