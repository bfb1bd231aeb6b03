#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "support/settings.h"

namespace tw {

/// What a tool made of a source.
struct Artifact {
  std::string image;
  std::string log;
};

/// Binaries on disk, which any number of threads and processes share without locks.
///
/// An entry appears whole or not at all, and carries a checksum. One that is damaged is made again,
/// and a folder that is unusable, or open to other users, is done without.
class DiskCache {
 public:
  explicit DiskCache(const Settings& settings);

  /// The binary that is kept for `recipe`, or else what `make` returns, which is then kept in place
  /// of those longest unused. The recipe must hold all that the binary depends on. The label is one
  /// line, for people.
  Artifact get(const std::string& label, const std::string& recipe,
               const std::function<Artifact()>& make) const;

  struct Entry {
    std::string key;
    std::optional<std::string> label;  ///< A damaged entry has none.
    uint64_t bytes;
    double idle_seconds;
  };

  /// The most recently used first.
  std::vector<Entry> entries() const;

  /// Removes all entries, and no other file. Says how many, or throws std::system_error.
  size_t clear() const;

  /// Why a binary could not be kept now, if it could not.
  std::optional<std::string> obstacle() const;

 private:
  void open() const;
  std::optional<Artifact> fetch(const std::string& key) const;
  void keep(const std::string& key, const std::string& label, const Artifact& artifact) const;
  void evict() const;

  std::string root_, folder_;
  bool enabled_;
  size_t capacity_;
};

}  // namespace tw
