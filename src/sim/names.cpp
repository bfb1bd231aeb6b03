#include "sim/names.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "ir/traverse.h"
#include "sim/world.h"
#include "support/integer.h"

namespace tw::sim {
namespace {

std::optional<std::vector<int64_t>> values_of(const std::vector<Expr>& sizes,
                                              const Program& program) {
  std::vector<int64_t> result;
  for (const Expr& size : sizes) {
    const auto value = as_int(substitute(size, program.definitions));
    if (!value) return std::nullopt;
    result.push_back(*value);
  }
  return result;
}

/// Nothing if the launch was not given the tensor's sizes, or if no element is at `offset`.
std::optional<std::vector<int64_t>> coordinates_in_tensor(int64_t offset, const Buffer& tensor,
                                                          const Program& program) {
  const auto strides = values_of(tensor->strides, program);
  if (!strides || offset < 0) return std::nullopt;
  std::vector<int> axes(tensor.rank());
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::stable_sort(axes, std::greater(), [&](int axis) { return (*strides)[axis]; });
  std::erase_if(axes, [&](int axis) {
    return (*strides)[axis] <= 0 || is_int(substitute(tensor->shape[axis], program.definitions), 1);
  });
  std::vector<int64_t> result(tensor.rank());
  for (const int axis : axes) {
    result[axis] = offset / (*strides)[axis];
    offset %= (*strides)[axis];
  }
  return offset == 0 ? std::optional(result) : std::nullopt;
}

/// Row-major, with no limit on the first axis.
std::vector<int64_t> unflatten(int64_t offset, const std::vector<int64_t>& shape) {
  std::vector<int64_t> result(shape.size());
  for (size_t axis = shape.size() - 1; axis > 0; --axis) {
    const int64_t rest = floor_div(offset, shape[axis]);
    result[axis] = offset - rest * shape[axis];
    offset = rest;
  }
  result[0] = offset;
  return result;
}

std::vector<int64_t> coordinates_in_tile(int64_t offset, const Buffer& tile) {
  std::vector<int64_t> shape = tile.static_shape();
  if (!tile->panels) return unflatten(offset, shape);

  // What lies past the end goes to the first axis that there is more than one of.
  const PanelLayout& layout = *tile->panels;
  const bool has_panels = layout.panels > 1 || shape.size() > 2;
  shape.resize(shape.size() - 2);
  if (has_panels) shape.push_back(layout.panels);
  shape.insert(shape.end(), {layout.lines, layout.width});
  std::vector<int64_t> at = unflatten(offset, shape);

  const int64_t line = at.end()[-2];
  int64_t along = at.back();
  if (layout.swizzled) {
    const int64_t piece = 16 / bytes(tile->dtype);
    const int64_t pieces = layout.width / piece;
    along ^= (floor_div(line, 8 / pieces) & (pieces - 1)) * piece;
  }
  if (has_panels) along += at.end()[-3] * layout.width;
  at.resize(tile.rank());
  at.end()[-2] = layout.transposed ? along : line;
  at.back() = layout.transposed ? line : along;
  return at;
}

std::optional<std::vector<int64_t>> coordinates_of(int64_t index, const Array& array, int thread,
                                                   const Program& program) {
  const Buffer& buffer = array.buffer;
  if (array.is_window()) return coordinates_in_tensor(index, Buffer(*buffer->made_from), program);
  if (buffer.in(Scope::Global)) return coordinates_in_tensor(index, buffer, program);
  if (!buffer->made_from) return std::nullopt;
  const auto& layout = buffer->made_from->fragment;
  if (!layout) return coordinates_in_tile(index, Buffer(*buffer->made_from));
  thread -= buffer->first_thread;
  if (thread < 0 || thread >= layout->threads() || index < 0 || index >= layout->slots()) {
    return std::nullopt;
  }
  return layout->coordinates(thread, index);
}

}  // namespace

std::string name_threads(int block, const std::vector<int>& threads) {
  std::vector<std::string> runs;
  for (size_t first = 0, last = 0; first < threads.size(); first = ++last) {
    while (last + 1 < threads.size() && threads[last + 1] == threads[last] + 1) ++last;
    runs.push_back(first == last ? cat(threads[first]) : cat(threads[first], '-', threads[last]));
  }
  return cat(threads.size() == 1 ? "thread " : "threads ", join(runs), " of block ", block);
}

std::string name_threads(int block, int first_thread, Mask lanes) {
  std::vector<int> threads;
  for (const int lane : Each(lanes)) threads.push_back(first_thread + lane);
  return name_threads(block, threads);
}

const BufferInfo& as_declared(const Buffer& buffer) {
  const BufferInfo* info = &*buffer;
  while (info->made_from) info = info->made_from.get();
  return *info;
}

std::string name_element(const Program& program, const Array& array, int64_t index, int thread) {
  const BufferInfo& declared = as_declared(array.buffer);
  std::vector<int64_t> at =
      coordinates_of(index, array, thread, program).value_or(std::vector{index});
  // The axes that lowering has put in front count stages or blocks.
  if (at.size() > declared.shape.size())
    at.erase(at.begin(), at.end() - std::ssize(declared.shape));
  return cat(declared.name, '[', join(at), ']');
}

std::string name_shared(const Program& program, const Step& step, int64_t address) {
  const int64_t offset = address - kSharedBase;
  std::vector<const Array*> candidates;
  for (const Operand& operand : step.operands) candidates.push_back(operand.tile);
  for (const auto& [buffer, array] : program.arrays) candidates.push_back(&array);
  for (const Array* array : candidates) {
    if (array == nullptr || !array->buffer.in(Scope::Shared)) continue;
    if (offset < array->offset || offset >= array->offset + array->bytes) continue;
    return name_element(program, *array, (offset - array->offset) / array->element_bytes);
  }
  return cat("byte ", offset, " of shared memory");
}

std::string name_place(const WarpStep& step, const Place& place) {
  const Program& program = step.machine.program;
  const Array* array = place.array;
  const std::string name =
      array == nullptr
          ? name_shared(program, step.code, kSharedBase + place.offset)
          : name_element(program, *array,
                         floor_div(place.offset - array->offset, array->element_bytes));
  if (place.is_symmetric())
    return cat(name, " of rank ", *step.machine.world->owner_of(place.data));
  const bool is_remote = place.owner != nullptr && place.owner != &step.block();
  return is_remote ? cat(name, " of block ", place.owner->index) : name;
}

}  // namespace tw::sim
