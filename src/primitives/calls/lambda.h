#pragma once

#include <map>

#include "primitives/parts/script.h"

namespace tw::primitives {

/// A user's function, which is run on symbols. It adds no statements.
using Callback = std::function<Tuple(const std::vector<Tuple>& arguments)>;

/// What such a function computes. Running it again for each call is cheap, and means that no
/// kernel outlives a change to what the function refers to.
class Lambda {
 public:
  /// `role` names the function in errors.
  Lambda(std::string_view role, const Callback& function, const std::vector<Types>& parameters);

  Types result_types() const { return types_of(results_); }

  /// Equal only for functions that compute the same.
  const std::string& text() const { return text_; }

  Tuple operator()(Script& s, const std::vector<Tuple>& arguments) const;

 private:
  std::vector<Tuple> parameters_;
  Tuple results_;
  std::map<const void*, int> uses_;
  std::string text_;
};

}  // namespace tw::primitives
