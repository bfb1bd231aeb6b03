#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tw {

/// One digit of a mixed-radix number, and the coordinate that it advances.
struct Digit {
  static constexpr int kReplica = -1;

  int64_t extent;
  int axis = kReplica;  ///< `kReplica` advances nothing: its values all hold the same elements.
  int64_t stride = 0;

  bool replicates() const { return axis == kReplica; }
  bool operator==(const Digit&) const = default;
};

/// Which thread holds which element of a tile, and in which slot of its registers. The iterations
/// of a parallel loop are dealt out in the same way.
///
/// A thread's number and a slot's number are each cut into digits, least significant first; an
/// element's coordinate on an axis is the sum of digit times stride over that axis's digits. This
/// is a shape:stride layout whose strides are coordinates. Sorted by stride, the digits of an axis
/// count from 0 without gaps. They may count past the shape; such slots hold no element.
class FragmentLayout {
 public:
  FragmentLayout(std::vector<int64_t> shape, std::vector<Digit> thread, std::vector<Digit> slot);

  /// Every one of `threads` threads holds the whole tile.
  static FragmentLayout replicated(const std::vector<int64_t>& shape, int64_t threads);

  /// Neighbouring threads hold neighbouring runs of at most `run` elements along `axis`, with as
  /// few slots as that allows.
  static FragmentLayout coalesced(const std::vector<int64_t>& shape, int64_t threads, int axis,
                                  int64_t run);

  const std::vector<int64_t>& shape() const { return shape_; }
  const std::vector<Digit>& thread_digits() const { return thread_; }
  const std::vector<Digit>& slot_digits() const { return slot_; }
  int rank() const { return static_cast<int>(shape_.size()); }

  /// Threads from this number up hold nothing.
  int64_t threads() const;
  int64_t slots() const;
  bool is_replicated() const;

  /// How far the digits of `axis` count: at least the shape.
  int64_t padded_extent(int axis) const;
  bool overhangs(int axis) const { return padded_extent(axis) > shape_[axis]; }
  bool overhangs() const;

  std::vector<int64_t> coordinates(int64_t thread, int64_t slot) const;

  /// The slot of an element in the threads that hold it, and the first of those threads.
  int64_t slot_of(const std::vector<int64_t>& coordinates) const;
  int64_t thread_of(const std::vector<int64_t>& coordinates) const;

  /// The layout of a tile of `shape` whose axis `a` is this one's axis `source[a]`, such that each
  /// thread holds what its elements here correspond to. Where `source[a]` is -1, a thread holds
  /// all of axis `a`.
  FragmentLayout project(std::vector<int64_t> shape, const std::vector<int>& source) const;

  /// Whether each element is held by the same threads in both, in whatever slots.
  bool same_owners(const FragmentLayout& other) const { return thread_ == other.thread_; }

  bool operator==(const FragmentLayout&) const = default;

 private:
  std::vector<int64_t> shape_;
  std::vector<Digit> thread_;
  std::vector<Digit> slot_;
};

std::string to_string(const FragmentLayout& layout);

}  // namespace tw
