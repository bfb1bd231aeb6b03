#pragma once

#include <functional>
#include <string>

namespace tw {

/// What a tool made of a source.
struct Artifact {
  std::string image;
  std::string log;
};

/// The binary that is kept in `folder` for `recipe`, or else what `make` returns, which is then
/// kept. The recipe must hold all that the binary depends on.
///
/// An entry appears whole or not at all, and carries a checksum. One that is damaged is made again;
/// a folder that is unnamed, unusable or open to other users is done without.
Artifact cached(const std::string& folder, const std::string& recipe,
                const std::function<Artifact()>& make);

}  // namespace tw
