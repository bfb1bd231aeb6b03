#include "sim/names.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <set>

#include "ir/traverse.h"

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
std::optional<std::vector<int64_t>> coordinates_of(int64_t offset, const Buffer& tensor,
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

/// Finds the buffers in a statement, and in the definitions of the variables that it uses.
struct Mentions final : Visitor {
  explicit Mentions(const Program& program) : program(program) {}

  using Visitor::visit;
  void visit(const Buffer& buffer) override { buffers.insert(buffer); }
  void visit(const Expr& e) override {
    if (e.as<Variable>() == nullptr) return visit_children(e);
    const auto found = program.definitions.find(Var::from(e));
    if (found != program.definitions.end() && seen.insert(found->first).second)
      visit(found->second);
  }

  const Program& program;
  std::set<Buffer> buffers;
  std::set<Var> seen;
};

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

std::string name_element(const Program& program, const Array& array, int64_t index) {
  const Buffer& buffer = array.buffer;
  const auto at = buffer.in(Scope::Global) ? coordinates_of(index, buffer, program) : std::nullopt;
  return cat(buffer->name, '[', at ? join(*at) : cat(index), ']');
}

std::string name_shared(const Program& program, const Step& step, int64_t address) {
  Mentions mentions(program);
  mentions.visit(step.source);
  const int64_t offset = address - kSharedBase;
  const Array* best = nullptr;
  for (const auto& [buffer, array] : program.arrays) {
    const bool holds = offset >= array.offset && offset < array.offset + array.bytes;
    if (!buffer.in(Scope::Shared) || !holds) continue;
    if (best == nullptr || mentions.buffers.contains(buffer)) best = &array;
  }
  if (best == nullptr) return cat("byte ", offset, " of shared memory");
  return name_element(program, *best, (offset - best->offset) / best->element_bytes);
}

}  // namespace tw::sim
