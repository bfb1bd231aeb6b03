#pragma once

#include <string>
#include <vector>

#include "driver/machine.h"

namespace tw {

/// A kind of machine for which an exported library has code.
struct ExportTarget {
  Machine machine;
  bool is_ptx = false;  ///< It serves that GPU and all later ones.
};

/// What the user's targets stand for, with PTX if there is a GPU among them, and the best first.
/// Without any, the settings or else the hardware decide. Throws std::invalid_argument.
std::vector<ExportTarget> export_targets(const std::vector<std::string>& names);

std::string to_string(const ExportTarget& target);

}  // namespace tw
