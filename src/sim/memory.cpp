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

std::string name_at(const Turn& turn, const Array& array, int64_t offset) {
  return name_element(turn.machine.program, array, floor_div(offset, array.element_bytes),
                      turn.warp.thread(lowest(turn.lanes)));
}

[[noreturn]] void out_of_bounds(const Turn& turn, const Array& array, int64_t index, int64_t size) {
  const int64_t count = size / array.element_bytes;
  const BufferInfo& declared = as_declared(array.buffer);
  const bool is_tile = declared.scope != Scope::Global;
  turn.fault("out of bounds: ", count > 1 ? cat(count, " elements from ") : "",
             name_element(turn.machine.program, array, index, turn.warp.thread(lowest(turn.lanes))),
             ", but ", declared.name,
             is_tile ? cat(" has the shape [", join(declared.shape), ']')
                     : cat(" spans ", array.bytes / array.element_bytes, " elements"),
             "; correct the index, or guard the access with an if");
}

[[noreturn]] void misaligned(const Turn& turn, int64_t size, const std::string& place) {
  turn.fault("misaligned access: ", size, " bytes at ", place,
             "; start on a multiple of the size, or move fewer elements at once");
}

/// The byte offset of `size` bytes at an index.
int64_t offset_of(const Turn& turn, int lane, const Array& array, int64_t index, int64_t size) {
  if (!array.is_window() &&
      (index < 0 || index > array.bytes || index * array.element_bytes + size > array.bytes)) {
    out_of_bounds(turn.with(only(lane)), array, index, size);
  }
  return index * array.element_bytes;
}

bool is_aligned(int64_t address, int64_t size) {
  return is_power_of_two(size) && size <= Shadow::kCellBytes && (address & (size - 1)) == 0;
}

/// An ordinary access to registers that wgmma also uses.
void track_registers(const Turn& turn, const Array& array, int64_t offset, int64_t size,
                     Touch touch) {
  Warp& warp = turn.warp;
  for (int64_t at = offset; at < offset + size; at = at / 4 * 4 + 4) {
    RegisterState& state = warp.registers[(array.offset + at) / 4];
    const bool in_flight = state.product != nullptr && warp.products.end(state.group) == kNever;
    if (in_flight && (writes(touch) || state.accumulator >= 0)) {
      turn.fault("race on ", name_at(turn, array, at), ": it is ",
                 writes(touch) ? "written" : "read", " while the wgmma at ",
                 state.product->source.loc(),
                 " still uses it; no wait has covered its group, so put T.wait_wgmma before this");
    }
    if (writes(touch)) state = {.writer = &turn.step, .fences = warp.product_fences};
  }
}

bool is_watched(const Place& place) { return place.owner != nullptr || place.array->watched; }

Place shared_place(const Turn& turn, ThreadBlock& owner, const Array* tile, int64_t offset,
                   int64_t size) {
  if (tile != nullptr && (offset < tile->offset || offset + size > tile->offset + tile->bytes)) {
    out_of_bounds(turn, *tile, floor_div(offset - tile->offset, tile->element_bytes), size);
  }
  if (offset < 0 || offset + size > std::ssize(owner.shared)) {
    turn.fault("out of bounds: ", size, " bytes at byte ", offset, " of shared memory, which has ",
               owner.shared.size());
  }
  const Place place{&owner.shared[offset], tile, &owner, offset};
  if (!is_aligned(offset, size)) misaligned(turn, size, name_place(turn, place));
  return place;
}

Place global_place(const Turn& turn, const Array& array, int64_t offset, int64_t size,
                   int64_t alignment) {
  if ((turn.warp.early & turn.lanes) != 0)
    turn.fault("race on ", array.buffer->name, ": the kernel before this one may still be running");
  int64_t start = std::bit_cast<int64_t>(array.data);
  if (array.is_window()) {
    const World& world = *turn.machine.world;
    const int peer = world.owner_of(std::bit_cast<std::byte*>(start + offset)).value_or(0);
    const auto theirs = std::bit_cast<int64_t>(world.copy_of(array.data, peer));
    offset += std::exchange(start, theirs) - theirs;
  }
  if (offset < 0 || offset > array.bytes - size) {
    out_of_bounds(turn, array, floor_div(offset, array.element_bytes), size);
  }
  const int64_t address = start + offset;
  if (!is_aligned(address, alignment)) misaligned(turn, size, name_at(turn, array, offset));
  return {std::bit_cast<std::byte*>(address), &array, nullptr, offset};
}

struct AllAlike {
  bool operator()(int /*lane*/, int /*other*/) const { return true; }
};

/// Calls `f(turn, byte offset)` for each run of neighbouring lanes that are at the same index and
/// that are `alike`.
template <class Alike, class F>
void for_each_run(const Turn& turn, const Array& array, Value index, int64_t size, Alike alike,
                  F f) {
  if (index.tainted) check_decider(turn, index, "an address");
  for (Mask rest = turn.lanes; rest != 0;) {
    const int first = lowest(rest);
    Mask run = index.uniform() && std::is_same_v<Alike, AllAlike> ? rest : only(first);
    for (const int lane : Each(rest & ~run)) {
      if (index[lane] != index[first] || !alike(lane, first)) break;
      run |= only(lane);
    }
    rest &= ~run;
    f(turn.with(run), offset_of(turn, first, array, index[first], size));
  }
}

/// Calls `f(turn, byte offset in the array)` for the lanes at each index of a local array.
template <class F>
void for_each_local(const Turn& turn, const Array& array, Value index, int64_t size, Touch touch,
                    F f) {
  for_each_run(turn, array, index, size, AllAlike(), [&](const Turn& these, int64_t offset) {
    if (!is_aligned(offset, size)) misaligned(these, size, name_at(these, array, offset));
    if (array.watched && turn.machine.config.sanitizes)
      track_registers(these, array, offset, size, touch);
    f(these, offset);
  });
}

/// Calls `f(turn, place)` likewise, in shared or global memory.
template <class Alike, class F>
void for_each_place(const Turn& turn, const Array& array, Value index, int64_t size, Alike alike,
                    F f) {
  for_each_run(turn, array, index, size, alike, [&](const Turn& these, int64_t offset) {
    f(these, array.buffer.in(Scope::Global)
                 ? global_place(these, array, offset, size, size)
                 : shared_place(these, turn.block(), &array, array.offset + offset, size));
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
bool load_words(const Turn& turn, const Array& array, Value index, int width, uint64_t* result) {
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
    for_each_local(turn, array, index, size, Touch::Read, [&](const Turn& these, int64_t offset) {
      const int64_t at = array.offset + offset;
      for (const int lane : Each(these.lanes)) read(lane, turn.warp.locals_of(lane) + at);
      const Mask undefined = turn.warp.marks.undefined(at, size) & these.lanes;
      if (undefined == 0) return;
      find_origins(undefined, [&](int lane, int64_t byte) {
        return origin_of_read(turn, lane, array, offset + byte, kBytes);
      });
    });
    return tainted;
  }
  for_each_place(turn, array, index, size, AllAlike(), [&](const Turn& these, const Place& place) {
    if (is_watched(place)) track(these, access_by(these, Touch::Read), place, size);
    for (const int lane : Each(these.lanes)) read(lane, place.data);
    if (plainly_defined(place, size)) return;
    find_origins(these.lanes, [&](int /*lane*/, int64_t byte) {
      return origin_of_read(turn, place + byte, kBytes);
    });
  });
  return tainted;
}

template <class Word>
void store_words(const Turn& turn, const Array& array, Value index, int width, Value value) {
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
    return for_each_local(turn, array, index, size, Touch::Write,
                          [&](const Turn& these, int64_t offset) {
                            const int64_t at = array.offset + offset;
                            for (const int lane : Each(these.lanes))
                              write(lane, turn.warp.locals_of(lane) + at);
                            turn.warp.marks.define(at, size, these.lanes);
                            pass_origins(these.lanes, [&](int lane, int64_t byte, Origin origin) {
                              taint(turn, lane, array, offset + byte, kBytes, origin);
                            });
                          });
  }
  ++turn.machine.changes;
  // Lanes that store one value to one place do not race with each other.
  const auto alike = [&](int a, int b) { return width == 1 && value.bits(a) == value.bits(b); };
  const Touch touch = width == 1 && value.uniform() ? Touch::UniformWrite : Touch::Write;
  for_each_place(turn, array, index, size, alike, [&](const Turn& these, const Place& place) {
    const bool is_there =
        touch == Touch::UniformWrite && std::memcmp(place.data, value.data, kBytes) == 0;
    if (is_watched(place)) track(these, access_by(these, touch), place, size, is_there);
    write(lowest(these.lanes), place.data);
    define(place, size);
    pass_origins(these.lanes, [&](int /*lane*/, int64_t byte, Origin origin) {
      taint(turn, place + byte, kBytes, origin);
    });
  });
}

/// One lane's update of one element. Returns the old value's bits and origin.
std::pair<uint64_t, Origin> update_element(const Turn& turn, int lane, const Place& place,
                                           Value value, Value expected) {
  const Update& op = *turn.step.source.as<Update>();
  const DType dtype = place.array->buffer->dtype;
  const int size = place.array->element_bytes;
  const uint64_t wanted = expected.bits(lane);
  const bool writes =
      op.expected ? std::memcmp(place.data, &wanted, size) == 0 : op.kind != UpdateKind::Read;
  pass_news(turn, lane, place, writes);

  uint64_t old = 0;
  std::memcpy(&old, place.data, size);
  reinterpretation(dtype)(&old, {&old}, {}, 1);
  const Origin old_origin = origin_of_read(turn, place, size);
  if (!writes) return {old, old_origin};

  uint64_t next = value.bits(lane);
  Origin origin = value.origin(lane);
  if (op.kind == UpdateKind::Combine) {
    operation(op.op, dtype)(&next, {&old}, {&next}, 1);
    origin = first_of(old_origin, origin);
  }
  if (next != old) ++turn.machine.changes;
  std::memcpy(place.data, &next, size);
  define(place, size);
  taint(turn, place, size, origin);
  return {old, old_origin};
}

}  // namespace

bool load(const Turn& turn, const Array& array, Value index, int width, uint64_t* result) {
  return with_word(
      array, [&]<class Word>(Word) { return load_words<Word>(turn, array, index, width, result); });
}

void store(const Turn& turn, const Array& array, Value index, int width, Value value) {
  with_word(array, [&]<class Word>(Word) { store_words<Word>(turn, array, index, width, value); });
}

void update(const Turn& turn) {
  const Array& array = *turn.step.operands[0].array;
  ensure(!array.buffer.in(Scope::Local), "an atomic update of the local ", array.buffer->name);
  const Value index = turn.operand(0);
  const Value value = turn.operand(1);
  const Value expected = turn.step.source.as<Update>()->expected ? turn.operand(3) : value;
  const int64_t size = int64_t{turn.step.width} * array.element_bytes;
  std::array<uint64_t, kRow> old{};
  bool tainted = false;
  for_each_place(turn, array, index, size, AllAlike(), [&](const Turn& these, const Place& place) {
    if (is_watched(place)) track(these, access_by(these, Touch::Update), place, size);
    for (const int lane : Each(these.lanes)) {
      for (int64_t i = 0; i < turn.step.width; ++i) {
        std::tie(old[lane], old[kMaxLanes + lane]) =
            update_element(turn, lane, place + i * array.element_bytes, value.element(i), expected);
        tainted |= old[kMaxLanes + lane] != kDefined;
      }
    }
  });
  if (turn.step.operands.size() > 2)
    store(turn, *turn.step.operands[2].array, turn.operand(2), 1, {old.data(), 1, 0, tainted});
}

Place shared_bytes(const Turn& turn, const Access& access, ThreadBlock& owner, size_t operand,
                   int64_t address, int64_t size) {
  const Place place =
      shared_place(turn, owner, turn.step.operands[operand].tile, address - kSharedBase, size);
  track(turn, access, place, size);
  return place;
}

Place global_bytes(const Turn& turn, const Access& access, const Array& array, int64_t offset,
                   int64_t size, int64_t alignment) {
  const Place place = global_place(turn, array, offset, size, alignment);
  if (is_watched(place)) track(turn, access, place, size);
  return place;
}

Place peer_bytes(const Turn& turn, const Access& access, const Array& array, int64_t offset,
                 int64_t size, int64_t peer) {
  Place place = global_place(turn, array, offset, size, 1);
  place.data = turn.machine.world->copy_of(place.data, static_cast<int>(peer));
  track(turn, access, place, size);
  return place;
}

Registers::Registers(const Turn& turn, size_t operand, int count, Touch touch)
    : turn_(turn), array_(*turn.step.operands.at(operand).array), count_(count) {
  const int64_t size = int64_t{4} * count;
  const int64_t index = turn.uniform_operand(operand, "which registers to use");
  const int64_t offset = offset_of(turn, lowest(turn.lanes), array_, index, size);
  if (offset % 4 != 0) misaligned(turn, size, name_at(turn, array_, offset));
  if (array_.watched && turn.machine.config.sanitizes && touch != Touch::WgmmaRead)
    track_registers(turn, array_, offset, size, touch);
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
  return (turn_.warp.marks.undefined(offset_, int64_t{4} * count_) & turn_.lanes) == 0;
}

void Registers::define() const {
  turn_.warp.marks.define(offset_, int64_t{4} * count_, turn_.lanes);
}

Origin Registers::origin(int lane, int64_t byte, int64_t size) const {
  return origin_of_read(turn_, lane, array_, offset_ - array_.offset + byte, size);
}

void Registers::taint(int lane, int64_t byte, int64_t size, Origin origin) const {
  sim::taint(turn_, lane, array_, offset_ - array_.offset + byte, size, origin);
}

std::string Registers::name(int64_t index) const {
  return name_at(turn_, array_, offset_ - array_.offset + 4 * index);
}

}  // namespace tw::sim
