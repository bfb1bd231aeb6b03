#include <cstring>
#include <utility>

#include "sim/effects.h"
#include "sim/memory.h"
#include "sim/names.h"
#include "sim/races.h"
#include "sim/undefined.h"

namespace tw::sim {
namespace {

/// TMA moves pieces of this many bytes.
constexpr int64_t kPiece = 16;
constexpr size_t kMaxRank = 5;

/// How many bits the corners and offsets of im2col mode have.
int bits_of_offsets(const TensorMap& map) { return 16 / static_cast<int>(map.walks.size()); }

/// The rules of cuTensorMapEncodeTiled and cuTensorMapEncodeIm2col.
void check_map(const WarpStep& step, const TensorMap& map) {
  const auto require = [&](bool holds, const auto&... rule) {
    if (!holds) step.fault("the tensor map of ", map.tensor->name, " is invalid: ", rule...);
  };
  const size_t rank = map.extents.size();
  require(rank >= 1 && rank <= kMaxRank, "its rank is ", rank, ", not 1 to 5");
  ensure(map.box.size() == rank && map.byte_strides.size() + 1 == rank, "a malformed tensor map");
  require(std::cmp_equal(rank, step.modifiers().count), "its rank is ", rank,
          ", but the instruction's is ", step.modifiers().count);
  require(std::bit_cast<int64_t>(map.memory.data) % kPiece == 0,
          "the tensor does not start on a multiple of 16 bytes");
  for (const int64_t extent : map.extents) {
    require(extent >= 1 && extent <= int64_t{1} << 32, "an extent is ", extent, ", not 1 to 2^32");
  }
  for (const int64_t stride : map.byte_strides) {
    require(stride >= 0 && stride < int64_t{1} << 40 && stride % kPiece == 0, "a stride is ",
            stride, " bytes, not a multiple of 16 below 2^40");
  }
  for (const int side : map.box) {
    require(side >= 1 && side <= 256, "a side of its box is ", side, ", not 1 to 256");
  }
  const int row = map.box[0] * bytes(map.tensor->dtype);
  const int span = map.swizzle_bytes;
  require(row % kPiece == 0, "a row of its box has ", row, " bytes, not a multiple of 16");
  require(span == 0 || span == 32 || span == 64 || span == 128, "no swizzle spans ", span,
          " bytes");
  require(span == 0 || row == span, "a row of its box has ", row, " bytes, but its swizzle ", span);
  require(map.walks.empty() != step.modifiers().im2col, "its mode is not the instruction's");
  for (size_t axis = 0; axis < map.walks.size(); ++axis) {
    const auto [lower, upper, stride] = map.walks[axis];
    const int limit = 1 << (bits_of_offsets(map) - 1);
    require(std::min(lower, upper) >= -limit && std::max(lower, upper) < limit, "its corners, ",
            lower, " and ", upper, ", are not both from ", -limit, " to ", limit - 1);
    require(lower < map.extents.at(axis + 1) + upper, "its bounding box is empty");
    require(stride >= 1 && stride <= 8, "it walks by ", stride, ", not by 1 to 8");
  }
}

/// The box that one thread's TMA instruction moves. Its operands start with (smem, map), and end
/// with the coordinates.
class Box {
 public:
  explicit Box(const WarpStep& step)
      : map_(*step.code.operands.at(1).map),
        element_bytes_(tw::bytes(map_.tensor->dtype)),
        address_(step.operand(0)[lowest(step.lanes)]) {
    check_map(step, map_);
    const size_t first = step.code.operands.size() - map_.box.size();
    for (size_t axis = 0; axis < map_.box.size(); ++axis) {
      corner_[axis] = step.operand(first + axis)[lowest(step.lanes)];
      bytes_ *= map_.box[axis];
    }
    for (size_t axis = 1; axis <= map_.walks.size(); ++axis) {
      const int64_t offset = step.operand(first - map_.walks.size() + axis - 1)[lowest(step.lanes)];
      if (offset >> bits_of_offsets(map_) != 0) step.fault("an im2col offset of ", offset);
      if (corner_[axis] < map_.walks[axis - 1].lower || is_past_walk(axis, corner_[axis]))
        step.fault("an im2col load starts at ", corner_[axis], ", outside its bounding box");
      offsets_[axis] = offset;
    }
    const int alignment = std::max(128, 8 * map_.swizzle_bytes);
    if (address_ % alignment != 0) {
      step.fault("misaligned access: a TMA box at ",
                 name_shared(step.machine.program, step.code, address_),
                 " must start on a multiple of ", alignment, " bytes");
    }
    if (corner_[0] * element_bytes_ % kPiece != 0) {
      step.fault("misaligned access: a TMA box starts at column ", corner_[0], " of ",
                 map_.tensor->name, ", which is not a multiple of 16 bytes");
    }
  }

  int64_t bytes() const { return bytes_; }
  bool starts_below_zero() const { return std::ranges::min(corner_) < 0; }

  /// Calls `f(shared address, global offset, size)` for each piece, of which the first `size` bytes
  /// are within the tensor.
  template <class F>
  void for_each_piece(F f) const {
    const int64_t row_bytes = map_.box[0] * element_bytes_;
    const int64_t span = std::max<int64_t>(map_.swizzle_bytes, kPiece);
    Point point = corner_;
    for (int64_t row = 0; row * row_bytes < bytes_; ++row, advance(point)) {
      int64_t offset = 0;
      int64_t end = map_.extents[0] * element_bytes_;
      for (size_t axis = 1; axis < map_.box.size(); ++axis) {
        const int64_t at = point[axis] + offsets_[axis];
        if (at < 0 || at >= map_.extents[axis]) end = 0;
        if (end != 0) offset += at * map_.byte_strides[axis - 1];
      }
      for (int64_t byte = 0; byte < row_bytes; byte += kPiece) {
        const int64_t column = corner_[0] * element_bytes_ + byte;
        f(swizzle(address_ + row * row_bytes + byte, span), offset + column,
          column < 0 ? 0 : std::clamp<int64_t>(end - column, 0, kPiece));
      }
    }
  }

 private:
  using Point = std::array<int64_t, kMaxRank>;

  bool is_past_walk(size_t axis, int64_t at) const {
    return at >= map_.extents[axis] + map_.walks[axis - 1].upper;
  }

  /// To the next row of the box.
  void advance(Point& point) const {
    for (size_t axis = 1; axis < map_.box.size(); ++axis) {
      if (axis <= map_.walks.size()) {
        if (!is_past_walk(axis, point[axis] += map_.walks[axis - 1].stride)) return;
        point[axis] = map_.walks[axis - 1].lower;
      } else {
        if (++point[axis] < corner_[axis] + map_.box[axis] || !map_.walks.empty()) return;
        point[axis] = corner_[axis];
      }
    }
  }

  const TensorMap& map_;
  int64_t element_bytes_;
  int64_t address_;
  int64_t bytes_ = element_bytes_;
  Point corner_{}, offsets_{};
};

void write_zeros(const Place& place, int64_t size) {
  std::memset(place.data, 0, size);
  define(place, size);
}

void deliver(const WarpStep& step, const Box& box, ThreadBlock& to) {
  const Array& tensor = *step.code.operands[1].array;
  const size_t delivery =
      start_delivery(step, to, step.operand(2)[lowest(step.lanes)], box.bytes());
  const Access read = access_by(step, Touch::TmaLoadRead, delivery);
  const Access write = access_by(step, Touch::TmaLoadWrite, delivery);
  box.for_each_piece([&](int64_t address, int64_t offset, int64_t size) {
    const Place piece = shared_bytes(step, write, to, 0, address, kPiece);
    if (size < kPiece) write_zeros(piece, kPiece);
    if (size > 0)
      copy_bytes(step, piece, global_bytes(step, read, tensor, offset, size, kPiece), size);
  });
}

void add_piece(const WarpStep& step, DType dtype, const Place& to, const Place& from) {
  const int64_t size = bytes(dtype);
  for (int64_t at = 0; at < kPiece; at += size) {
    uint64_t sum = 0;
    uint64_t term = 0;
    std::memcpy(&sum, to.data + at, size);
    std::memcpy(&term, from.data + at, size);
    const Origin origin =
        first_of(origin_of_read(step, to + at, size), origin_of_read(step, from + at, size));
    sum = encode_float(dtype, decode_float(dtype, sum) + decode_float(dtype, term));
    std::memcpy(to.data + at, &sum, size);
    define(to + at, size);
    taint(step, to + at, size, origin);
  }
}

/// A block's shared memory exists only once the block has begun.
void check_begun(const WarpStep& one, const ThreadBlock& other) {
  const std::optional<size_t> agent = one.cluster().barrier_agent;
  const Clock& known = *one.warp.timeline.view_of(lowest(one.lanes)).clock;
  if (!one.machine.config.sanitizes || &other == &one.block() || (agent && known.times[*agent] > 0))
    return;
  one.fault("block ", one.block().index, " stores to the shared memory of block ", other.index,
            ", which may not have started; put T.cluster_sync before this");
}

}  // namespace

void copy_async(const WarpStep& step) {
  const int64_t size = step.modifiers().count;
  ensure(size == 4 || size == 8 || size == 16, "a cp.async of ", size, " bytes");
  const Array& source = *step.code.operands.at(1).array;
  const Value address = step.operand(0);
  const Value present = step.operand(2);
  const Mask readers = present.holds(step.lanes);
  const Value index = readers != 0 ? step.with(readers).operand(1) : Value();
  for (const int lane : Each(step.lanes)) {
    const WarpStep one = step.with(only(lane));
    const uint32_t group = step.warp.timeline.history(lane).copies.open();
    const Place to = shared_bytes(one, access_by(one, Touch::CopyWrite, group), step.block(), 0,
                                  address[lane], size);
    if (present[lane] == 0) {
      write_zeros(to, size);
    } else if (present[lane] == size) {
      const Access read = access_by(one, Touch::CopyRead, group);
      const int64_t offset = index[lane] * source.element_bytes;
      copy_bytes(one, to, global_bytes(one, read, source, offset, size, size), size);
    } else {
      one.fault("a cp.async of ", size, " bytes reads all of them or none, not ", present[lane]);
    }
  }
}

void tma_load(const WarpStep& step) {
  for (const int lane : Each(step.lanes)) {
    const WarpStep one = step.with(only(lane));
    const Box box(one);
    if (step.code.instruction().opcode == Opcode::TmaLoad) {
      deliver(one, box, step.block());
      continue;
    }
    const Mask ranks = one.operand(3).bits(lane) & 0xFFFF;
    if (ranks == 0) one.fault("a multicast to no block");
    for (const int rank : Each(ranks)) deliver(one, box, neighbour(one, rank));
  }
}

void tma_store(const WarpStep& step) {
  const Array& tensor = *step.code.operands.at(1).array;
  const bool adds = step.code.instruction().opcode == Opcode::TmaAdd;
  for (const int lane : Each(step.lanes)) {
    const WarpStep one = step.with(only(lane));
    const Box box(one);
    if (box.starts_below_zero()) one.fault("out of bounds: a TMA store at a negative coordinate");
    const uint32_t group = step.warp.timeline.history(lane).store_reads.open();
    const Access read = access_by(one, Touch::TmaStoreRead, group);
    const Access write =
        adds ? access_by(one, Touch::Update) : access_by(one, Touch::TmaStoreWrite, group);
    box.for_each_piece([&](int64_t address, int64_t offset, int64_t size) {
      const Place piece = shared_bytes(one, read, step.block(), 0, address, kPiece);
      // The chip writes the whole of a piece that lies partly outside the tensor.
      if (size == 0) return;
      const Place to = global_bytes(one, write, tensor, offset, kPiece, kPiece);
      adds ? add_piece(one, tensor.buffer->dtype, to, piece) : copy_bytes(one, to, piece, kPiece);
    });
  }
}

void store_remote(const WarpStep& step) {
  const int size = step.modifiers().count;
  const Registers source(step, 1, (size + 3) / 4, Touch::Read);
  const bool tainted = !source.is_defined();
  const Value address = step.operand(0);
  const Value rank = step.operand(2);
  for (const int lane : Each(step.lanes)) {
    const WarpStep one = step.with(only(lane));
    ThreadBlock& other = neighbour(one, rank[lane]);
    check_begun(one, other);
    const Place to = shared_bytes(one, access_by(one, Touch::Write), other, 0, address[lane], size);
    std::memcpy(to.data, source.bytes(lane), size);
    define(to, size);
    for (int64_t at = 0; tainted && at < size; ++at)
      taint(one, to + at, 1, source.origin(lane, at, 1));
  }
}

void copy_remote(const WarpStep& step) {
  for (const int lane : Each(step.lanes)) {
    const WarpStep one = step.with(only(lane));
    const auto operand = [&](size_t index) { return one.operand(index)[lane]; };
    const int64_t to = operand(0);
    const int64_t from = operand(1);
    const int64_t size = operand(3);
    ThreadBlock& other = neighbour(one, operand(4));
    if (&other == &step.block())
      one.fault("a bulk copy cannot go to the block's own shared memory");
    if (size % kPiece != 0) one.fault("a bulk copy moves a multiple of 16 bytes, not ", size);
    const size_t delivery = start_delivery(one, other, operand(2), size);
    const Access read = access_by(one, Touch::TmaLoadRead, delivery);
    const Access write = access_by(one, Touch::TmaLoadWrite, delivery);
    for (int64_t at = 0; at < size; at += kPiece) {
      const Place piece = shared_bytes(one, read, step.block(), 1, from + at, kPiece);
      copy_bytes(one, shared_bytes(one, write, other, 0, to + at, kPiece), piece, kPiece);
    }
  }
}

}  // namespace tw::sim
