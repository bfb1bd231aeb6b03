#pragma once

#include "loops/automatic/automatic.h"

namespace tw::loops {

/// What the cost model knows of one loop of a band, wherever in the band it is put.
struct Profile {
  enum Kind : uint8_t {
    Free,     ///< Its iterations are independent.
    Summing,  ///< They are, but for adding to the same reductions.
    Serial,
  };

  Var var;
  std::string name;  ///< As a command takes it.
  Kind kind;
  int64_t extent;  ///< A guess, if it is not constant.
  double cost;     ///< Of an iteration, were neighbouring lanes or threads to run it.
};

/// Loops that are each all that is in the one before.
struct Band {
  Band(const Nest& nest, Span outermost);

  std::vector<Profile> of_kind(Profile::Kind kind) const;
  double iterations() const;

  std::vector<Profile> loops;
  Span body;
  bool is_innermost;
};

std::vector<std::string> names_of(const std::vector<Profile>& loops, std::string_view suffix = "");

/// Whether the commands are all accepted. If not, none is kept.
bool attempt(Schedule& schedule, const std::function<void(Schedule&)>& commands);

/// Gives the command unless the loops are in that order.
void put_in_order(Schedule& schedule, const std::vector<std::string>& loops);

}  // namespace tw::loops
