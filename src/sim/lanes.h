#pragma once

#include <bit>
#include <cstdint>

namespace tw::sim {

inline constexpr int kMaxLanes = 64;
inline constexpr int kVoters = 32;  ///< Each half of a wider warp votes by itself.

/// A set of the lanes of a warp.
using Mask = uint64_t;

constexpr Mask only(int lane) { return Mask{1} << lane; }
constexpr Mask first_lanes(int count) { return count == kMaxLanes ? ~Mask{0} : only(count) - 1; }
constexpr int lowest(Mask mask) { return std::countr_zero(mask); }

/// The members of a mask, lowest first: `for (const int lane : Each(mask))`.
class Each {
 public:
  explicit Each(Mask mask) : rest_(mask) {}

  Each begin() const { return *this; }
  static Each end() { return Each(0); }
  int operator*() const { return lowest(rest_); }
  void operator++() { rest_ &= rest_ - 1; }
  bool operator==(const Each&) const = default;

 private:
  Mask rest_;
};

/// Says where an undefined value arose; an UndefinedTracker has the details.
using Origin = uint32_t;
inline constexpr Origin kDefined = 0;

constexpr Origin first_of(Origin a, Origin b) { return a != kDefined ? a : b; }

/// The words that hold a scalar for a warp: the bits of each lane, and then their origins.
inline constexpr int64_t kRow = int64_t{2} * kMaxLanes;

/// A view of one value for each lane. An integer is extended to 64 bits as its type says, and a
/// float has its bits in the low bytes. What all lanes agree on is stored and computed only once.
struct Value {
  const uint64_t* data = nullptr;
  int lane_step = 0;         ///< 0 if the value is uniform, else 1.
  int16_t element_step = 0;  ///< 0 for a scalar, which thereby is its own broadcast.
  bool tainted = false;      ///< Some lane may be undefined. Only then are there origins.

  bool uniform() const { return lane_step == 0; }
  uint64_t bits(int64_t lane) const { return data[lane * lane_step]; }
  int64_t operator[](int lane) const { return static_cast<int64_t>(bits(lane)); }
  Value element(int64_t index) const {
    return {data + index * element_step, lane_step, 0, tainted};
  }
  Origin origin(int64_t lane) const {
    return tainted ? static_cast<Origin>(data[kMaxLanes + lane * lane_step]) : kDefined;
  }

  /// The lanes of `mask` in which the value is not zero.
  Mask holds(Mask mask) const {
    if (uniform()) return *data != 0 ? mask : 0;
    Mask result = 0;
    for (const int lane : Each(mask)) result |= static_cast<Mask>(data[lane] != 0) << lane;
    return result;
  }

  /// The lanes of `mask` that agree with its lowest.
  Mask like_first(Mask mask) const {
    if (uniform()) return mask;
    const uint64_t first = data[lowest(mask)];
    Mask result = 0;
    for (const int lane : Each(mask)) result |= static_cast<Mask>(data[lane] == first) << lane;
    return result;
  }
};

}  // namespace tw::sim
