#include "sim/memory.h"

#include <array>
#include <cstring>
#include <utility>

#include "sim/effects.h"
#include "sim/names.h"
#include "sim/races.h"
#include "sim/undefined.h"
#include "sim/world.h"
#include "support/integer.h"

namespace tw::sim {
namespace {

std::string name_at(const WarpStep& step, const Array& array, int64_t offset) {
  return name_element(step.machine.program, array, floor_div(offset, array.element_bytes),
                      step.warp.thread(lowest(step.lanes)));
}

[[noreturn]] void out_of_bounds(const WarpStep& step, const Array& array, int64_t index,
                                int64_t size) {
  const int64_t count = size / array.element_bytes;
  const BufferInfo& declared = as_declared(array.buffer);
  const bool is_tile = declared.scope != Scope::Global;
  step.fault("out of bounds: ", count > 1 ? cat(count, " elements from ") : "",
             name_element(step.machine.program, array, index, step.warp.thread(lowest(step.lanes))),
             ", but ", declared.name,
             is_tile ? cat(" has the shape [", join(declared.shape), ']')
                     : cat(" spans ", array.bytes / array.element_bytes, " elements"),
             "; correct the index, or guard the access with an if");
}

[[noreturn]] void misaligned(const WarpStep& step, int64_t size, const std::string& place) {
  step.fault("misaligned access: ", size, " bytes at ", place,
             "; start on a multiple of the size, or move fewer elements at once");
}

/// The byte offset of `size` bytes at an index.
int64_t offset_of(const WarpStep& step, int lane, const Array& array, int64_t index, int64_t size) {
  if (!array.is_window() &&
      (index < 0 || index > array.bytes || index * array.element_bytes + size > array.bytes)) {
    out_of_bounds(step.with(only(lane)), array, index, size);
  }
  return index * array.element_bytes;
}

bool is_aligned(int64_t address, int64_t size) {
  return is_power_of_two(size) && size <= Shadow::kCellBytes && (address & (size - 1)) == 0;
}

/// An ordinary access to registers that wgmma also uses.
void track_registers(const WarpStep& step, const Array& array, int64_t offset, int64_t size,
                     Touch touch) {
  Warp& warp = step.warp;
  for (int64_t at = offset; at < offset + size; at = at / 4 * 4 + 4) {
    RegisterState& state = warp.registers[(array.offset + at) / 4];
    const bool in_flight = state.wgmma != nullptr && warp.wgmmas.end(state.group) == kNever;
    if (in_flight && (writes(touch) || state.accumulator >= 0)) {
      step.fault("race on ", name_at(step, array, at), ": it is ",
                 writes(touch) ? "written" : "read", " while the wgmma at ",
                 state.wgmma->source.loc(),
                 " still uses it; no wait has covered its group, so put T.wait_wgmma before this");
    }
    if (writes(touch)) state = {.writer = &step.code, .fences = warp.wgmma_fences};
  }
}

bool is_watched(const Place& place) { return place.owner != nullptr || place.array->watched; }

Place shared_place(const WarpStep& step, ThreadBlock& owner, const Array* tile, int64_t offset,
                   int64_t size) {
  if (tile != nullptr && (offset < tile->offset || offset + size > tile->offset + tile->bytes)) {
    out_of_bounds(step, *tile, floor_div(offset - tile->offset, tile->element_bytes), size);
  }
  if (offset < 0 || offset + size > std::ssize(owner.shared)) {
    step.fault("out of bounds: ", size, " bytes at byte ", offset, " of shared memory, which has ",
               owner.shared.size());
  }
  const Place place{&owner.shared[offset], tile, &owner, offset};
  if (!is_aligned(offset, size)) misaligned(step, size, name_place(step, place));
  return place;
}

Place global_place(const WarpStep& step, const Array& array, int64_t offset, int64_t size,
                   int64_t alignment) {
  if ((step.warp.early & step.lanes) != 0)
    step.fault("race on ", array.buffer->name, ": the kernel before this one may still be running");
  int64_t start = std::bit_cast<int64_t>(array.data);
  if (array.is_window()) {
    const World& world = *step.machine.world;
    const int peer = world.owner_of(std::bit_cast<std::byte*>(start + offset)).value_or(0);
    const auto theirs = std::bit_cast<int64_t>(world.copy_of(array.data, peer));
    offset += std::exchange(start, theirs) - theirs;
  }
  if (offset < 0 || offset > array.bytes - size) {
    out_of_bounds(step, array, floor_div(offset, array.element_bytes), size);
  }
  const int64_t address = start + offset;
  if (!is_aligned(address, alignment)) misaligned(step, size, name_at(step, array, offset));
  return {std::bit_cast<std::byte*>(address), &array, nullptr, offset};
}

struct AllAlike {
  bool operator()(int /*lane*/, int /*other*/) const { return true; }
};

/// Calls `f(step, byte offset)` for each run of neighbouring lanes that are at the same index and
/// that are `alike`.
template <class Alike, class F>
void for_each_run(const WarpStep& step, const Array& array, Value index, int64_t size, Alike alike,
                  F f) {
  if (index.tainted) check_decider(step, index, "an address");
  for (Mask rest = step.lanes; rest != 0;) {
    const int first = lowest(rest);
    Mask run = index.uniform() && std::is_same_v<Alike, AllAlike> ? rest : only(first);
    for (const int lane : Each(rest & ~run)) {
      if (index[lane] != index[first] || !alike(lane, first)) break;
      run |= only(lane);
    }
    rest &= ~run;
    f(step.with(run), offset_of(step, first, array, index[first], size));
  }
}

/// Calls `f(step, byte offset in the array)` for the lanes at each index of a local array.
template <class F>
void for_each_local(const WarpStep& step, const Array& array, Value index, int64_t size,
                    Touch touch, F f) {
  for_each_run(step, array, index, size, AllAlike(), [&](const WarpStep& these, int64_t offset) {
    if (!is_aligned(offset, size)) misaligned(these, size, name_at(these, array, offset));
    if (array.watched && step.machine.config.sanitizes)
      track_registers(these, array, offset, size, touch);
    f(these, offset);
  });
}

/// Calls `f(step, place)` likewise, in shared or global memory.
template <class Alike, class F>
void for_each_place(const WarpStep& step, const Array& array, Value index, int64_t size,
                    Alike alike, F f) {
  for_each_run(step, array, index, size, alike, [&](const WarpStep& these, int64_t offset) {
    f(these, array.buffer.in(Scope::Global)
                 ? global_place(these, array, offset, size, size)
                 : shared_place(these, step.block(), &array, array.offset + offset, size));
  });
}

/// Calls `f` with a zero of the unsigned type that is as wide as an element.
template <class F>
auto with_word(const Array& array, F f) {
  switch (array.element_bytes) {
    case 1: return f(uint8_t{});
    case 2: return f(uint16_t{});
    case 4: return f(uint32_t{});
    default: return f(uint64_t{});
  }
}

template <class Word>
bool load_words(const WarpStep& step, const Array& array, Value index, int width,
                uint64_t* result) {
  constexpr int64_t kBytes = sizeof(Word);
  const int64_t size = width * kBytes;
  const auto read = [=](int lane, const std::byte* from) {
    for (int64_t i = 0; i < width; ++i) {
      Word word;
      std::memcpy(&word, from + i * kBytes, kBytes);
      result[i * kRow + lane] = word;
    }
  };
  bool tainted = false;
  const auto find_origins = [&](Mask lanes, auto origin_at) {
    for (int64_t i = 0; i < width; ++i) {
      uint64_t* origins = result + i * kRow + kMaxLanes;
      if (!tainted) std::fill_n(origins, kMaxLanes, kDefined);
      for (const int lane : Each(lanes)) origins[lane] = origin_at(lane, i * kBytes);
    }
    tainted = true;
  };

  if (array.buffer.in(Scope::Local)) {
    for_each_local(step, array, index, size, Touch::Read,
                   [&](const WarpStep& these, int64_t offset) {
                     const int64_t at = array.offset + offset;
                     for (const int lane : Each(these.lanes))
                       read(lane, step.warp.locals_of(lane) + at);
                     const Mask undefined = step.warp.marks.undefined(at, size) & these.lanes;
                     if (undefined == 0) return;
                     find_origins(undefined, [&](int lane, int64_t byte) {
                       return origin_of_read(step, lane, array, offset + byte, kBytes);
                     });
                   });
    return tainted;
  }
  for_each_place(step, array, index, size, AllAlike(),
                 [&](const WarpStep& these, const Place& place) {
                   if (is_watched(place)) track(these, access_by(these, Touch::Read), place, size);
                   for (const int lane : Each(these.lanes)) read(lane, place.data);
                   if (plainly_defined(place, size)) return;
                   find_origins(these.lanes, [&](int /*lane*/, int64_t byte) {
                     return origin_of_read(step, place + byte, kBytes);
                   });
                 });
  return tainted;
}

template <class Word>
void store_words(const WarpStep& step, const Array& array, Value index, int width, Value value) {
  constexpr int64_t kBytes = sizeof(Word);
  const int64_t size = width * kBytes;
  const auto write = [=](int lane, std::byte* to) {
    for (int64_t i = 0; i < width; ++i) {
      const auto word = static_cast<Word>(value.element(i).bits(lane));
      std::memcpy(to + i * kBytes, &word, kBytes);
    }
  };
  const auto pass_origins = [&](Mask lanes, auto taint_at) {
    for (const int lane : Each(value.tainted ? lanes : 0)) {
      for (int64_t i = 0; i < width; ++i) taint_at(lane, i * kBytes, value.element(i).origin(lane));
    }
  };

  if (array.buffer.in(Scope::Local)) {
    return for_each_local(step, array, index, size, Touch::Write,
                          [&](const WarpStep& these, int64_t offset) {
                            const int64_t at = array.offset + offset;
                            for (const int lane : Each(these.lanes))
                              write(lane, step.warp.locals_of(lane) + at);
                            step.warp.marks.define(at, size, these.lanes);
                            pass_origins(these.lanes, [&](int lane, int64_t byte, Origin origin) {
                              taint(step, lane, array, offset + byte, kBytes, origin);
                            });
                          });
  }
  ++step.machine.changes;
  // Lanes that store one value to one place do not race with each other.
  const auto alike = [&](int a, int b) { return width == 1 && value.bits(a) == value.bits(b); };
  const Touch touch = width == 1 && value.uniform() ? Touch::UniformWrite : Touch::Write;
  for_each_place(step, array, index, size, alike, [&](const WarpStep& these, const Place& place) {
    const bool is_there =
        touch == Touch::UniformWrite && std::memcmp(place.data, value.data, kBytes) == 0;
    if (is_watched(place)) track(these, access_by(these, touch), place, size, is_there);
    write(lowest(these.lanes), place.data);
    define(place, size);
    pass_origins(these.lanes, [&](int /*lane*/, int64_t byte, Origin origin) {
      taint(step, place + byte, kBytes, origin);
    });
  });
}

/// One lane's update of one element. Returns the old value's bits and origin.
std::pair<uint64_t, Origin> update_element(const WarpStep& step, int lane, const Place& place,
                                           Value value, Value expected) {
  const Update& op = *step.code.source.as<Update>();
  const DType dtype = place.array->buffer->dtype;
  const int size = place.array->element_bytes;
  const uint64_t wanted = expected.bits(lane);
  const bool writes =
      op.expected ? std::memcmp(place.data, &wanted, size) == 0 : op.kind != UpdateKind::Read;
  pass_news(step, lane, place, writes);

  uint64_t old = 0;
  std::memcpy(&old, place.data, size);
  reinterpretation(dtype)(&old, {&old}, {}, 1);
  const Origin old_origin = origin_of_read(step, place, size);
  if (!writes) return {old, old_origin};

  uint64_t next = value.bits(lane);
  Origin origin = value.origin(lane);
  if (op.kind == UpdateKind::Combine) {
    operation(op.op, dtype)(&next, {&old}, {&next}, 1);
    origin = first_of(old_origin, origin);
  }
  if (next != old) ++step.machine.changes;
  std::memcpy(place.data, &next, size);
  define(place, size);
  taint(step, place, size, origin);
  return {old, old_origin};
}

}  // namespace

bool load(const WarpStep& step, const Array& array, Value index, int width, uint64_t* result) {
  return with_word(
      array, [&]<class Word>(Word) { return load_words<Word>(step, array, index, width, result); });
}

void store(const WarpStep& step, const Array& array, Value index, int width, Value value) {
  with_word(array, [&]<class Word>(Word) { store_words<Word>(step, array, index, width, value); });
}

void update(const WarpStep& step) {
  const Array& array = *step.code.operands[0].array;
  ensure(!array.buffer.in(Scope::Local), "an atomic update of the local ", array.buffer->name);
  const Value index = step.operand(0);
  const Value value = step.operand(1);
  const Value expected = step.code.source.as<Update>()->expected ? step.operand(3) : value;
  const int64_t size = int64_t{step.code.width} * array.element_bytes;
  std::array<uint64_t, kRow> old{};
  bool tainted = false;
  for_each_place(step, array, index, size, AllAlike(),
                 [&](const WarpStep& these, const Place& place) {
                   if (is_watched(place))
                     track(these, access_by(these, Touch::Update), place, size);
                   for (const int lane : Each(these.lanes)) {
                     for (int64_t i = 0; i < step.code.width; ++i) {
                       std::tie(old[lane], old[kMaxLanes + lane]) = update_element(
                           step, lane, place + i * array.element_bytes, value.element(i), expected);
                       tainted |= old[kMaxLanes + lane] != kDefined;
                     }
                   }
                 });
  if (step.code.operands.size() > 2)
    store(step, *step.code.operands[2].array, step.operand(2), 1, {old.data(), 1, 0, tainted});
}

Place shared_bytes(const WarpStep& step, const Access& access, ThreadBlock& owner, size_t operand,
                   int64_t address, int64_t size) {
  const Place place =
      shared_place(step, owner, step.code.operands[operand].tile, address - kSharedBase, size);
  track(step, access, place, size);
  return place;
}

Place global_bytes(const WarpStep& step, const Access& access, const Array& array, int64_t offset,
                   int64_t size, int64_t alignment) {
  const Place place = global_place(step, array, offset, size, alignment);
  if (is_watched(place)) track(step, access, place, size);
  return place;
}

Place peer_bytes(const WarpStep& step, const Access& access, const Array& array, int64_t offset,
                 int64_t size, int64_t peer) {
  Place place = global_place(step, array, offset, size, 1);
  place.data = step.machine.world->copy_of(place.data, static_cast<int>(peer));
  track(step, access, place, size);
  return place;
}

Registers::Registers(const WarpStep& step, size_t operand, int count, Touch touch)
    : step_(step), array_(*step.code.operands.at(operand).array), count_(count) {
  const int64_t size = int64_t{4} * count;
  const int64_t index = step.uniform_operand(operand, "which registers to use");
  const int64_t offset = offset_of(step, lowest(step.lanes), array_, index, size);
  if (offset % 4 != 0) misaligned(step, size, name_at(step, array_, offset));
  if (array_.watched && step.machine.config.sanitizes && touch != Touch::WgmmaRead)
    track_registers(step, array_, offset, size, touch);
  offset_ = array_.offset + offset;
}

uint32_t Registers::get(int lane, int64_t index) const {
  uint32_t bits = 0;
  std::memcpy(&bits, bytes(lane) + 4 * index, 4);
  return bits;
}

void Registers::set(int lane, int64_t index, uint32_t bits) const {
  std::memcpy(bytes(lane) + 4 * index, &bits, 4);
}

bool Registers::is_defined() const {
  return (step_.warp.marks.undefined(offset_, int64_t{4} * count_) & step_.lanes) == 0;
}

void Registers::define() const {
  step_.warp.marks.define(offset_, int64_t{4} * count_, step_.lanes);
}

Origin Registers::origin(int lane, int64_t byte, int64_t size) const {
  return origin_of_read(step_, lane, array_, offset_ - array_.offset + byte, size);
}

void Registers::taint(int lane, int64_t byte, int64_t size, Origin origin) const {
  sim::taint(step_, lane, array_, offset_ - array_.offset + byte, size, origin);
}

std::string Registers::name(int64_t index) const {
  return name_at(step_, array_, offset_ - array_.offset + 4 * index);
}

}  // namespace tw::sim
