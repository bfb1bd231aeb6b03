#pragma once

#include "sim/place.h"
#include "sim/warp_step.h"

/// Follows undefined values: those read from where nothing was written, and those that overflowed.
///
/// Lowered code moves such values about freely, in padding and in slots that hold no element. So
/// each one only carries its Origin along, and draws a warning if it ever matters.
namespace tw::sim {

/// The origin of what the step reads from `size` bytes; a new one if they are unwritten.
Origin origin_of_read(const WarpStep& step, const Place& place, int64_t size);
Origin origin_of_read(const WarpStep& step, int lane, const Array& local, int64_t offset,
                      int64_t size);

Origin origin_of_overflow(const WarpStep& step, int lane, int64_t exact);

/// A quick test, for 1 to 16 bytes, that spares nearly all reads the search for an origin.
inline bool plainly_defined(const Place& place, int64_t size) {
  const MemoryMarks* marks = place.marks();
  return marks == nullptr || marks->plainly_defined(place.offset, size, place.tag());
}

/// These record what has been written. An undefined value in the caller's tensor draws a warning.
inline void define(const Place& place, int64_t size) {
  if (MemoryMarks* marks = place.marks()) marks->set(place.offset, size, place.tag(), kDefined);
}
void taint(const WarpStep& step, const Place& place, int64_t size, Origin origin);
void taint(const WarpStep& step, int lane, const Array& local, int64_t offset, int64_t size,
           Origin origin);

/// Copies 1 to 16 bytes, and their origins.
void copy_bytes(const WarpStep& step, const Place& to, const Place& from, int64_t size);

/// Warns if `value` is undefined in a lane of the step. `what` it decides is "a branch", say.
void check_decider(const WarpStep& step, Value value, std::string_view what);

}  // namespace tw::sim
