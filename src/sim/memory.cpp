#include "sim/memory.h"

#include <array>
#include <cstring>

#include "sim/names.h"
#include "sim/races.h"
#include "support/integer.h"

namespace tw::sim {
namespace {

std::string name_at(const Turn& turn, const Array& array, int64_t offset) {
  return name_element(turn.machine.program, array, floor_div(offset, array.element_bytes));
}

[[noreturn]] void out_of_bounds(const Turn& turn, const Array& array, int64_t index, int64_t size) {
  const int64_t count = size / array.element_bytes;
  turn.fault("out of bounds: ", count > 1 ? cat(count, " elements from ") : "",
             name_element(turn.machine.program, array, index), ", but ", array.buffer->name,
             " spans ", array.bytes / array.element_bytes, " elements");
}

[[noreturn]] void misaligned(const Turn& turn, int64_t size, const std::string& place) {
  turn.fault("misaligned access: ", size, " bytes at ", place);
}

/// The byte offset of `size` bytes at an index.
int64_t offset_of(const Turn& turn, int lane, const Array& array, int64_t index, int64_t size) {
  if (index < 0 || index > array.bytes || index * array.element_bytes + size > array.bytes) {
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
                 state.product->source.loc(), " still uses it; no wait has covered its group");
    }
    if (writes(touch)) state = {.writer = &turn.step, .fences = warp.product_fences};
  }
}

/// Calls `f(lane, bytes)` with the place of `size` bytes at `index`, for each lane.
template <class F>
void for_each_place(const Turn& turn, const Array& array, Value index, int64_t size, Touch touch,
                    F f, const Value* stored = nullptr) {
  const Scope scope = array.buffer->scope;
  Access access = access_by(turn, touch);
  for (Mask rest = turn.lanes; rest != 0;) {
    // Neighbours at the same index are checked together, unless that would hide a race among them.
    const int first = lowest(rest);
    access.lanes = only(first);
    const bool always = scope == Scope::Local || !writes(touch);
    if (always || stored) {
      if (always && index.uniform()) access.lanes = rest;
      for (const int lane : Each(rest & ~access.lanes)) {
        if (index[lane] != index[first] || (!always && stored->bits(lane) != stored->bits(first)))
          break;
        access.lanes |= only(lane);
      }
    }
    rest &= ~access.lanes;

    const Turn these = turn.with(access.lanes);
    const int64_t offset = offset_of(turn, first, array, index[first], size);
    if (scope == Scope::Local) {
      if (!is_aligned(offset, size)) misaligned(these, size, name_at(turn, array, offset));
      if (array.watched && turn.machine.config.finds_races)
        track_registers(these, array, offset, size, touch);
      for (const int lane : Each(access.lanes)) {
        f(lane, turn.warp.locals_of(lane) + array.offset + offset);
      }
      continue;
    }
    std::byte* place =
        scope == Scope::Global
            ? global_bytes(these, access, array, offset, size, size)
            : shared_bytes(these, access, turn.block(), kSharedBase + array.offset + offset, size);
    for (const int lane : Each(access.lanes)) f(lane, place);
  }
}

/// Calls `f` with a zero of the unsigned type that is as wide as an element.
template <class F>
void with_word(const Array& array, F f) {
  switch (array.element_bytes) {
    case 1: return f(uint8_t{});
    case 2: return f(uint16_t{});
    case 4: return f(uint32_t{});
    default: return f(uint64_t{});
  }
}

}  // namespace

void load(const Turn& turn, const Array& array, Value index, int width, uint64_t* result) {
  const int64_t size = int64_t{width} * array.element_bytes;
  with_word(array, [&]<class Word>(Word) {
    for_each_place(turn, array, index, size, Touch::Read, [=](int lane, const std::byte* from) {
      for (int64_t i = 0; i < width; ++i) {
        Word word;
        std::memcpy(&word, from + i * sizeof word, sizeof word);
        result[i * kMaxLanes + lane] = word;
      }
    });
  });
}

void store(const Turn& turn, const Array& array, Value index, int width, Value value) {
  const int64_t size = int64_t{width} * array.element_bytes;
  with_word(array, [&]<class Word>(Word) {
    for_each_place(
        turn, array, index, size, Touch::Write,
        [=](int lane, std::byte* to) {
          for (int64_t i = 0; i < width; ++i) {
            const auto word = static_cast<Word>(value.element(i).bits(lane));
            std::memcpy(to + i * sizeof word, &word, sizeof word);
          }
        },
        width == 1 ? &value : nullptr);
  });
}

void update(const Turn& turn) {
  const Array& array = *turn.step.operands[0].array;
  const DType dtype = array.buffer->dtype;
  const Update& op = *turn.step.source.as<Update>();
  const Operation combine = operation(op.op, dtype);
  const Value index = turn.operand(0);
  const Value value = turn.operand(1);
  std::array<uint64_t, kMaxLanes> old{};
  const int64_t width = turn.step.width;
  for_each_place(turn, array, index, width * array.element_bytes, Touch::Update,
                 [&](int lane, std::byte* place) {
                   for (int64_t i = 0; i < width; ++i, place += array.element_bytes) {
                     const uint64_t mine = value.element(i).bits(lane);
                     uint64_t next = 0;
                     std::memcpy(&old[lane], place, array.element_bytes);
                     reinterpretation(dtype)(&old[lane], {&old[lane]}, {}, 1);
                     combine(&next, {&old[lane]}, {&mine}, 1);
                     if (op.kind != UpdateKind::Combine)
                       next = op.kind == UpdateKind::Read ? old[lane] : mine;
                     std::memcpy(place, &next, array.element_bytes);
                   }
                 });
  if (turn.step.operands.size() > 2)
    store(turn, *turn.step.operands[2].array, turn.operand(2), 1, {old.data(), 1});
}

std::byte* shared_bytes(const Turn& turn, const Access& access, ThreadBlock& owner, int64_t address,
                        int64_t size) {
  const int64_t offset = address - kSharedBase;
  if (offset < 0 || offset + size > std::ssize(owner.shared)) {
    turn.fault("out of bounds: ", size, " bytes at byte ", offset, " of shared memory, which has ",
               owner.shared.size());
  }
  if (!is_aligned(address, size)) {
    misaligned(turn, size, name_shared(turn.machine.program, turn.step, address));
  }
  track_shared(turn, access, owner, address, size);
  return &owner.shared[offset];
}

std::byte* global_bytes(const Turn& turn, const Access& access, const Array& array, int64_t offset,
                        int64_t size, int64_t alignment) {
  if (offset < 0 || offset > array.bytes - size) {
    out_of_bounds(turn, array, floor_div(offset, array.element_bytes), size);
  }
  if (!is_aligned(std::bit_cast<int64_t>(array.data) + offset, alignment)) {
    misaligned(turn, size, name_at(turn, array, offset));
  }
  if (array.watched) track_global(turn, access, array, offset, size);
  return std::bit_cast<std::byte*>(std::bit_cast<int64_t>(array.data) + offset);
}

Registers::Registers(const Turn& turn, size_t operand, int count, Touch touch)
    : warp_(turn.warp), array_(*turn.step.operands.at(operand).array), count_(count) {
  const int64_t size = int64_t{4} * count;
  const int64_t index = turn.uniform_operand(operand, "which registers to use");
  const int64_t offset = offset_of(turn, lowest(turn.lanes), array_, index, size);
  if (offset % 4 != 0) misaligned(turn, size, name_at(turn, array_, offset));
  if (array_.watched && touch != Touch::WgmmaRead)
    track_registers(turn, array_, offset, size, touch);
  offset_ = array_.offset + offset;
}

uint32_t Registers::get(int lane, int64_t index) const {
  uint32_t bits = 0;
  std::memcpy(&bits, warp_.locals_of(lane) + offset_ + 4 * index, 4);
  return bits;
}

void Registers::set(int lane, int64_t index, uint32_t bits) const {
  std::memcpy(warp_.locals_of(lane) + offset_ + 4 * index, &bits, 4);
}

std::string Registers::name(int64_t index) const {
  return name_element(warp_.block.cluster.machine.program, array_,
                      (offset_ - array_.offset + 4 * index) / array_.element_bytes);
}

}  // namespace tw::sim
