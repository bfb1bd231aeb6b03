#pragma once

#include <string>
#include <variant>

#include "support/text.h"

namespace tw {

/// What stands in the way of something that would make a kernel faster, in the user's terms.
struct Declined {
  std::string reason;
};

template <class... Parts>
Declined because(const Parts&... parts) {
  return {cat(parts...)};
}

/// What a test of legality gives: how to proceed, or why not to.
template <class Plan>
class Choice {
 public:
  Choice(Plan plan) : outcome_(std::move(plan)) {}
  Choice(Declined why) : outcome_(std::move(why)) {}

  explicit operator bool() const { return outcome_.index() == 0; }
  const Plan& operator*() const { return std::get<Plan>(outcome_); }
  const Plan* operator->() const { return &**this; }
  const Declined& why() const { return std::get<Declined>(outcome_); }

 private:
  std::variant<Plan, Declined> outcome_;
};

}  // namespace tw
