#pragma once

#include <vector>

#include "analysis/facts.h"

namespace tw {

/// The part of a buffer that some accesses may reach, over all iterations and threads.
class Footprint {
 public:
  /// All of it.
  Footprint() = default;
  Footprint(const Region& region, const Facts& facts);
  Footprint(const Buffer& buffer, const std::vector<Expr>& indices, const Facts& facts)
      : Footprint({buffer, indices, {}, {}}, facts) {}

  /// These are for two parts of one buffer.
  bool meets(const Footprint& other) const;
  void include(const Footprint& other);

  auto operator<=>(const Footprint&) const = default;

 private:
  std::vector<Interval> indices_;  ///< For each axis; or for none, if nothing is known.
};

}  // namespace tw
