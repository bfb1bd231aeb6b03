#pragma once

#include <map>
#include <set>

#include "analysis/facts.h"

namespace tw {

/// Finds the copies that only feed a GEMM.
class Feeds {
 public:
  Feeds(const Stmt& kernel, const Facts& facts);

  /// Where in `stmts` an operand of the GEMM `at` is copied, if nothing else uses its tile and
  /// the copy's source stays as it is until the GEMM is done.
  std::optional<size_t> find(const Region& operand, const std::vector<Stmt>& stmts,
                             size_t at) const;

  /// Whether one statement fills all of a GEMM's operand, and nothing else uses its tile.
  bool is_only_filled(const Region& operand) const;

  /// Whether it is the b of a GEMM that such a copy feeds.
  bool could_stream(const Region& operand) const { return streams_.contains(operand.buffer); }

 private:
  const Facts& facts_;
  std::map<Buffer, int> mentions_;
  std::set<Buffer> filled_, streams_;
};

/// Lets a GEMM read a tile instead of a copy of it, which a GPU needs to change its layout.
Stmt bypass_copies_of_tiles(const Stmt& body, const Facts& facts);

}  // namespace tw
