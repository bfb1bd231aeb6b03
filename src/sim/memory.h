#pragma once

#include "sim/place.h"
#include "sim/warp_step.h"

/// Access to memory, checked for bounds, alignment and races.
namespace tw::sim {

/// Moves `width` elements for each lane. `result` is laid out as a vector Value is, and
/// `load` returns whether it is tainted.
bool load(const WarpStep& step, const Array& array, Value index, int width, uint64_t* result);
void store(const WarpStep& step, const Array& array, Value index, int width, Value value);

/// Takes a step that is an Update, lane by lane.
void update(const WarpStep& step);

/// `size` naturally aligned bytes, 16 at most, at a shared address of `owner`. They must be within
/// the tile that an `operand` of the instruction points into.
Place shared_bytes(const WarpStep& step, const Access& access, ThreadBlock& owner, size_t operand,
                   int64_t address, int64_t size);

/// `size` bytes at an offset in a global array; they start on a multiple of `alignment`.
Place global_bytes(const WarpStep& step, const Access& access, const Array& array, int64_t offset,
                   int64_t size, int64_t alignment);

/// The same in a symmetric array, in the copy that `peer` has.
Place peer_bytes(const WarpStep& step, const Access& access, const Array& array, int64_t offset,
                 int64_t size, int64_t peer);

/// The same run of 32-bit registers in every lane: the `regs` operand of an instruction.
class Registers {
 public:
  /// `touch` is Read or Write; or WgmmaRead, for which the caller does the checking.
  Registers(const WarpStep& step, size_t operand, int count, Touch touch);

  std::byte* bytes(int lane) const { return step_.warp.locals_of(lane) + offset_; }
  uint32_t get(int lane, int64_t index) const;
  void set(int lane, int64_t index, uint32_t bits) const;

  /// These two are about all the registers, in all the lanes of the step.
  bool is_defined() const;
  void define() const;

  /// These two are about `size` bytes from that `byte` of the run.
  Origin origin(int lane, int64_t byte, int64_t size) const;
  void taint(int lane, int64_t byte, int64_t size, Origin origin) const;

  int count() const { return count_; }
  int64_t first() const { return offset_ / 4; }  ///< As an index of `Warp::registers`.
  std::string name(int64_t index) const;

 private:
  const WarpStep& step_;
  const Array& array_;
  int64_t offset_ = 0;
  int count_;
};

}  // namespace tw::sim
