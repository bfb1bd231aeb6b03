#pragma once

#include <algorithm>
#include <cstring>
#include <vector>

#include "sim/lanes.h"

/// Which bytes hold a defined value. Both classes answer "all of these do" in a few instructions,
/// and spend memory on origins only once an undefined value has been stored.
namespace tw::sim {

/// Stands for an origin in bytes that hold nothing at all; reading them is what makes one.
inline constexpr Origin kUnwritten = ~Origin{0};

/// For shared or global memory. Tiles take turns at the same bytes, so each byte remembers which
/// tile it was written through, and is unwritten to every other.
class MemoryMarks {
 public:
  /// Tells tiles apart; from 1 to `kAnyTile`, which matches all.
  using Tag = uint8_t;
  static constexpr Tag kAnyTile = 127;

  explicit MemoryMarks(int64_t bytes) : tags_(bytes + sizeof(Run)) {}

  /// For 1 to 16 bytes. If this is false, they may be defined still: ask for each one's origin.
  bool plainly_defined(int64_t offset, int64_t size, Tag tag) const {
    constexpr Run kOnes = ~Run{0} / 0xFF;
    Run run = 0;
    std::memcpy(&run, &tags_[offset], sizeof run);
    return (run ^ kOnes * tag) << 8 * (sizeof run - size) == 0;
  }

  Origin origin(int64_t offset, Tag tag) const {
    const Tag writer = tags_[offset] & ~kTainted;
    if (writer == 0 || (writer != tag && writer != kAnyTile && tag != kAnyTile)) return kUnwritten;
    return writer == tags_[offset] ? kDefined : origins_[offset];
  }

  void set(int64_t offset, int64_t size, Tag tag, Origin origin) {
    std::memset(&tags_[offset], origin == kDefined ? tag : tag | kTainted, size);
    if (origin == kDefined) return;
    origins_.resize(tags_.size());
    std::fill_n(&origins_[offset], size, origin);
  }

 private:
  using Run = unsigned __int128;
  static constexpr Tag kTainted = 128;

  std::vector<Tag> tags_;
  std::vector<Origin> origins_;
};

/// For the locals of a warp, which lie at the same offsets in every lane.
class RegisterMarks {
 public:
  explicit RegisterMarks(int64_t bytes) : undefined_(bytes), tainted_(bytes) {}

  /// The lanes in which any of the bytes is undefined.
  Mask undefined(int64_t offset, int64_t size) const {
    Mask lanes = 0;
    for (int64_t at = offset; at < offset + size; ++at) lanes |= undefined_[at];
    return lanes;
  }

  Origin origin(int64_t offset, int lane) const {
    if ((undefined_[offset] & only(lane)) == 0) return kDefined;
    return (tainted_[offset] & only(lane)) != 0 ? origins_[offset * kMaxLanes + lane] : kUnwritten;
  }

  void define(int64_t offset, int64_t size, Mask lanes) {
    for (int64_t at = offset; at < offset + size; ++at) undefined_[at] &= ~lanes;
  }

  void forget(int64_t offset, int64_t size, Mask lanes) {
    for (int64_t at = offset; at < offset + size; ++at) {
      undefined_[at] |= lanes;
      tainted_[at] &= ~lanes;
    }
  }

  void set(int64_t offset, int64_t size, int lane, Origin origin) {
    if (origin == kDefined) return define(offset, size, only(lane));
    origins_.resize(undefined_.size() * kMaxLanes);
    for (int64_t at = offset; at < offset + size; ++at) {
      undefined_[at] |= only(lane);
      tainted_[at] |= only(lane);
      origins_[at * kMaxLanes + lane] = origin;
    }
  }

 private:
  std::vector<Mask> undefined_;
  std::vector<Mask> tainted_;  ///< Of the undefined lanes, those that have an origin.
  std::vector<Origin> origins_;
};

}  // namespace tw::sim
