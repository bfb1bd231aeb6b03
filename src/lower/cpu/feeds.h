#pragma once

#include "analysis/facts.h"

namespace tw {

/// Finds the copies that only feed a product.
class Feeds {
 public:
  Feeds(const Stmt& kernel, const Facts& facts);

  /// Where in `stmts` an operand of the product `at` is copied, if nothing else uses its tile and
  /// the copy's source stays as it is until the product is done.
  std::optional<size_t> find(const Region& operand, const std::vector<Stmt>& stmts,
                             size_t at) const;

 private:
  const Facts& facts_;
  std::map<Buffer, int> mentions_;
};

/// Lets a product read a tile instead of a copy of it, which a GPU needs to change its layout.
Stmt bypass_copies_of_tiles(const Stmt& body, const Facts& facts);

}  // namespace tw
