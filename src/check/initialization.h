#pragma once

#include <map>
#include <set>

#include "check/sites.h"
#include "check/verdict.h"

namespace tw {

/// Follows the buffers that start with no value through a function's kernels, in order.
class Initialization {
 public:
  /// Tiles and arrays are among those without being named here.
  explicit Initialization(std::set<Buffer> blank_tensors) : blank_(std::move(blank_tensors)) {}

  /// Refutes where a buffer is read that nothing can have written any of, once for each buffer.
  /// Unless `in_order`, the text does not say which role comes first.
  void follow(const std::vector<Site>& sites, bool in_order, const Evaluator& names);

  const std::vector<Verdict>& refutations() const { return refutations_; }
  const std::map<Buffer, SourceLoc>& read_blank() const { return read_blank_; }
  /// Proved if a write of the whole of each buffer is certain to come before its reads.
  const Verdict& verdict() const { return verdict_; }

 private:
  std::set<Buffer> blank_;
  std::set<Buffer> touched_;
  std::map<Buffer, SourceLoc> read_blank_;
  std::vector<Verdict> refutations_;
  Verdict verdict_;
};

}  // namespace tw
