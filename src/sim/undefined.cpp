#include "sim/undefined.h"

#include "sim/names.h"

namespace tw::sim {
namespace {

/// The origin for `key`, which `describe` gives a cause when it is first met.
template <class F>
Origin intern(const WarpStep& step, const Machine::OriginKey& key, F describe) {
  const auto [entry, is_new] = step.machine.origins.try_emplace(key);
  if (is_new) entry->second = step.machine.tracker.add(describe());
  return entry->second;
}

/// Whether a step only moves the bits of a fragment, as lowering does to change its layout.
bool moves_fragment(const Step& step, const Array& from) {
  const BufferInfo& tile = as_declared(from.buffer);
  const auto* store = step.source.as<Store>();
  if (store == nullptr || (tile.scope != Scope::Fragment && !tile.stands_in)) return false;
  Expr value = store->value;
  while (value.as<Cast>() != nullptr || value.as<Bitcast>() != nullptr) {
    value = value.as<Cast>() != nullptr ? value.as<Cast>()->value : value.as<Bitcast>()->value;
  }
  return value.as<Load>() != nullptr;
}

UndefinedTracker::Cause uninitialised(const WarpStep& step, const Array* array,
                                      const std::string& element) {
  return {step.code.source.loc(),
          cat("uninitialised read: ", element, " is read before anything is written to it"),
          "give it a value first, with T.clear or T.fill for example",
          array != nullptr && moves_fragment(step.code, *array) ? array->buffer : Buffer()};
}

/// A copy that stands in for a fragment is unwritten where the fragment is. That leaves the blame
/// to the line that uses the element.
Origin as_stored(const WarpStep& step, const Array* to, Origin origin) {
  const UndefinedTracker::Cause& cause = step.machine.tracker[origin];
  const bool stands_in = cause.moved && to != nullptr && to->buffer != cause.moved &&
                         to->buffer->name == cause.moved->name &&
                         cause.loc.line() == step.code.source.loc().line();
  return stands_in ? kUnwritten : origin;
}

}  // namespace

Origin origin_of_read(const WarpStep& step, const Place& place, int64_t size) {
  const MemoryMarks* marks = place.marks();
  for (int64_t i = 0; marks != nullptr && i < size; ++i) {
    const Origin origin = marks->origin(place.offset + i, place.tag());
    if (origin == kDefined) continue;
    if (origin != kUnwritten) return origin;
    return intern(step, {&step.code, place.array, place.offset + i, 0},
                  [&] { return uninitialised(step, place.array, name_place(step, place + i)); });
  }
  return kDefined;
}

Origin origin_of_read(const WarpStep& step, int lane, const Array& local, int64_t offset,
                      int64_t size) {
  for (int64_t at = offset; at < offset + size; ++at) {
    const Origin origin = step.warp.marks.origin(local.offset + at, lane);
    if (origin == kDefined) continue;
    if (origin != kUnwritten) return origin;
    const int thread = step.warp.thread(lane);
    const int64_t index = at / local.element_bytes;
    return intern(step, {&step.code, &local, index, thread}, [&] {
      return uninitialised(step, &local, name_element(step.machine.program, local, index, thread));
    });
  }
  return kDefined;
}

Origin origin_of_overflow(const WarpStep& step, int lane, int64_t exact) {
  return intern(step, {&step.code, nullptr, -1, 0}, [&]() -> UndefinedTracker::Cause {
    return {step.code.source.loc(),
            cat("int32 overflow: a result in ", step.with(only(lane)).who(), " would be ", exact),
            "cast an operand to int64, or to an unsigned type if it is meant to wrap"};
  });
}

void taint(const WarpStep& step, const Place& place, int64_t size, Origin origin) {
  if (origin == kDefined) return;
  if (place.owner != nullptr || (place.array->fresh != nullptr && place.array->fresh->is_scratch)) {
    place.marks()->set(place.offset, size, place.tag(), as_stored(step, place.array, origin));
  } else if (UndefinedTracker& tracker = step.machine.tracker; !tracker.has_warned_of(origin)) {
    tracker.warn(origin, cat("reaches ", name_place(step, place), " at ", step.code.source.loc()));
  }
}

void taint(const WarpStep& step, int lane, const Array& local, int64_t offset, int64_t size,
           Origin origin) {
  if (origin == kDefined) return;
  step.warp.marks.set(local.offset + offset, size, lane, as_stored(step, &local, origin));
}

void copy_bytes(const WarpStep& step, const Place& to, const Place& from, int64_t size) {
  std::memcpy(to.data, from.data, size);
  define(to, size);
  if (plainly_defined(from, size)) return;
  for (int64_t i = 0; i < size; ++i) taint(step, to + i, 1, origin_of_read(step, from + i, 1));
}

void check_decider(const WarpStep& step, Value value, std::string_view what) {
  UndefinedTracker& tracker = step.machine.tracker;
  for (const int lane : Each(value.tainted ? step.lanes : 0)) {
    const Origin origin = value.origin(lane);
    if (origin == kDefined || tracker.has_warned_of(origin)) continue;
    const Warning& warning =
        tracker.warn(origin, cat("decides ", what, " at ", step.code.source.loc()));
    step.machine.suspects += cat("\n  perhaps because of ", warning.loc, ": ", warning.text);
  }
}

}  // namespace tw::sim
