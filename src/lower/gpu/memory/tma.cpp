#include "lower/gpu/memory/tma.h"

#include <algorithm>

#include "analysis/contiguity.h"
#include "analysis/simplify.h"
#include "lower/indexing.h"
#include "support/integer.h"

namespace tw {
namespace {

constexpr int kMostAxes = 5;
constexpr int64_t kLongestBoxSide = 256;
constexpr int64_t kTileAlignment = 128;

}  // namespace

std::optional<Declined> obstacle_to_tma(const Region& tensor, const Facts& facts) {
  const Buffer& buffer = tensor.buffer;
  const int64_t piece = kVectorBytes / bytes(buffer->dtype);
  const auto narrow = [](const Expr& e) { return e.dtype() == DType::I32; };
  const auto is_short = [&](const Expr& e) { return facts.range(e).max <= INT32_MAX; };
  if (!buffer.in(Scope::Global) || tensor.rank() == 0 || tensor.axes.back() != buffer.rank() - 1)
    return because("the tile does not run along the last axis of '", buffer->name, "'");
  if (vector_limit(buffer, facts) != piece) {
    return because("the rows of '", buffer->name,
                   "' do not start on multiples of 16 bytes; pad them to a multiple of ", piece,
                   " elements");
  }
  if (!facts.divides(piece, tensor.origin.back()))
    return because("the first column, ", tensor.origin.back(),
                   ", is not known to be a multiple of ", piece);
  if (buffer.rank() > kMostAxes || !std::ranges::all_of(tensor.origin, narrow) ||
      !std::ranges::all_of(buffer->shape, is_short))
    return because("'", buffer->name, "' has more than ", kMostAxes, " axes, or 64-bit indices");
  return std::nullopt;
}

std::optional<std::vector<int64_t>> box_for(const Region& tile, int parts) {
  const Buffer& buffer = tile.buffer;
  const int element = bytes(buffer->dtype);
  if (tile.rank() > 2 || tile.axes.front() != buffer.rank() - tile.rank()) return std::nullopt;
  const int64_t width = buffer->panels ? buffer->panels->width : tile.shape.back();

  // A box is a run of whole lines of one panel; for a vector, a run of elements.
  const bool is_matrix = tile.rank() == 2;
  const int64_t line_bytes = is_matrix ? width * element : element;
  const int64_t lines = tile.shape.front();
  const int64_t panels = is_matrix ? tile.shape.back() / width : 1;
  if (is_matrix && (width > kLongestBoxSide || line_bytes % kVectorBytes != 0)) return std::nullopt;
  for (int64_t taken = std::min(lines, kLongestBoxSide); taken > 0; --taken) {
    if (lines % taken != 0 || lines / taken * panels % parts != 0) continue;
    const int64_t alignment = buffer->panels   ? 8 * line_bytes
                              : taken == lines ? kVectorBytes
                                               : kTileAlignment;
    if (taken * line_bytes % alignment != 0) continue;
    return is_matrix ? std::vector{taken, width} : std::vector{taken};
  }
  return std::nullopt;
}

bool starts_a_box(const Region& tile, const Facts& facts) {
  const Buffer& buffer = tile.buffer;
  if (!buffer->panels) {
    const Expr start = simplify(offset_of(buffer, tile.origin) * bytes(buffer->dtype), facts);
    return facts.divides(128, start) &&
           (tile.rank() == 1 || is_int(buffer->shape.back(), tile.shape.back()));
  }
  const int64_t width = buffer->panels->width;
  return tile.rank() == 2 && tile.shape.back() % width == 0 &&
         facts.divides(width, tile.origin.back()) &&
         facts.divides(8, tile.origin[buffer.rank() - 2]);
}

std::vector<Expr> corner_of_box(const Region& tile, const std::vector<int64_t>& box,
                                const Expr& number) {
  const int64_t down = tile.shape[0] / box[0];
  std::vector<Expr> corner{number % down * box[0]};
  if (box.size() == 2) corner.push_back(number / down * box[1]);
  return corner;
}

Var make_tensor_map(Code& code, const Region& tensor, const std::vector<int64_t>& box,
                    const Buffer& tile, const Facts& facts, std::vector<PixelWalk> walks) {
  const Buffer& buffer = tensor.buffer;
  const int element = bytes(buffer->dtype);
  const bool swizzled = tile->panels && tile->panels->swizzled;
  MakeTensorMap op{Var(buffer->name + "_map", DType::TensorMap),
                   buffer,
                   {},
                   {},
                   {},
                   swizzled ? static_cast<int>(tile->panels->width * element) : 0,
                   std::move(walks)};
  const Region boxed{buffer, tensor.origin, box, tensor.axes};
  for (int axis = buffer.rank() - 1; axis >= 0; --axis) {
    op.extents.push_back(cast(DType::I64, buffer->shape[axis]));
    op.box.push_back(static_cast<int>(boxed.extent_on(axis)));
    if (axis == buffer.rank() - 1) continue;
    // The stride of an axis of one element means nothing, but must still be aligned.
    op.byte_strides.push_back(facts.is_one(buffer->shape[axis])
                                  ? i64(kVectorBytes)
                                  : cast(DType::I64, buffer->strides[axis]) * element);
  }

  code.add(op);
  return op.map;
}

Instruction tma_instruction(Opcode opcode, std::vector<Expr> operands, const Region& tensor,
                            const std::vector<Expr>& corner) {
  const std::vector<Expr> indices = tensor.at(corner);
  operands.insert(operands.end(), indices.rbegin(), indices.rend());
  return {opcode, std::move(operands), {.count = tensor.buffer.rank()}};
}

void load_boxes(Code& code, const Copy& copy, const Facts& facts, const BoxSources& sources) {
  const auto& locate = sources.locate;
  const int parts = copy.multicast_rank ? 2 : 1;
  const int mask = parts > 1 ? (1 << parts) - 1 : copy.cluster_mask;
  const Region& tile = copy.destination;
  const std::vector<int64_t> box = locate ? sources.box : box_for(tile, parts).value();
  const Var map = make_tensor_map(code, copy.source, box, tile.buffer, facts, sources.walks);
  const int64_t share = product(tile.shape) / product(box) / parts;
  code.unrolled("box", share, [&](const Var& mine) {
    const std::vector<Expr> corner =
        corner_of_box(tile, box, parts > 1 ? copy.multicast_rank * share + mine : Expr(mine));
    std::vector<Expr> operands{address(tile.buffer, tile.at(corner)), map, copy.barrier};
    if (mask != 0) operands.push_back(i32(mask));
    if (copy.cache_policy) operands.push_back(copy.cache_policy);
    const Opcode opcode = mask != 0 ? Opcode::TmaLoadMulticast : Opcode::TmaLoad;
    Instruction op = locate ? Instruction{opcode, operands}
                            : tma_instruction(opcode, operands, copy.source, corner);
    if (locate) locate(op, corner);
    op.modifiers.cache_hint = bool(copy.cache_policy);
    code.add(op);
  });
}

}  // namespace tw
