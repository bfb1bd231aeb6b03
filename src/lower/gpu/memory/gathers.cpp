#include "lower/gpu/memory/gathers.h"

#include <optional>
#include <utility>

#include "analysis/boxes.h"
#include "analysis/contiguity.h"
#include "analysis/simplify.h"
#include "ir/traverse.h"
#include "lower/gpu/layout/coalescing.h"
#include "lower/gpu/layout/infer_layouts.h"
#include "lower/gpu/layout/loop_uses.h"
#include "lower/indexing.h"

namespace tw {
namespace {

constexpr int kLeastAsyncBytes = 4;
constexpr int64_t kMostUnrolledPieces = 64;

/// The layout of the runs of `width` elements along the last axis, if no two threads share one.
std::optional<FragmentLayout> of_runs(const FragmentLayout& layout, int64_t width) {
  const int last = layout.rank() - 1;
  std::vector<int64_t> shape = layout.shape();
  std::vector<Digit> thread = layout.thread_digits();
  std::vector<Digit> slot = layout.slot_digits();
  shape.back() /= width;
  for (std::vector<Digit>* digits : {&thread, &slot}) {
    for (Digit& digit : *digits) {
      if (digit.axis != last) continue;
      int64_t& divided = digit.stride == 1 && digits == &slot ? digit.extent : digit.stride;
      if (divided % width != 0) return std::nullopt;
      divided /= width;
    }
  }
  return FragmentLayout(shape, thread, slot);
}

/// A gather in the longest runs that are adjacent, aligned, and all wanted and in bounds or none.
std::optional<Gather> in_runs(const Gather& gather, const Facts& outer) {
  Facts facts = outer.branch();
  const int element = bytes(gather.to.buffer->dtype);
  for (size_t axis = 0; axis < gather.shape.size(); ++axis)
    facts.define_index(gather.point[axis], i32(gather.shape[axis]));
  for (int64_t width = kVectorBytes / element; width > 0 && width * element >= kLeastAsyncBytes;
       width /= 2) {
    if (gather.shape.back() % width != 0 || !facts.divides(width, gather.from.buffer->shape.back()))
      continue;
    Gather runs = gather;
    if (gather.layout && !(runs.layout = of_runs(*gather.layout, width))) continue;
    const Var lane("lane");
    runs.width = width;
    runs.point.back() = Var("run");
    facts.define_index(runs.point.back(), i32(runs.shape.back() /= width));
    facts.define_index(lane, i32(width));
    const auto by_lane = [&](const Expr& e) {
      return simplify(substitute(e, {{gather.point.back(), runs.point.back() * width + lane}}),
                      facts);
    };
    bool adjacent = true;
    for (Load* side : {&runs.to, &runs.from}) {
      for (Expr& index : side->indices) index = by_lane(index);
      adjacent &=
          width == 1 || vector_width(side->buffer, side->indices, lane, width, facts) == width;
      for (Expr& index : side->indices) index = substitute(index, {{lane, i32(0)}});
    }
    runs.wanted = same_in_all_lanes(by_lane(gather.wanted), lane, width, facts);
    if (adjacent && runs.wanted) return runs;
  }
  return std::nullopt;
}

}  // namespace

std::optional<Gather> as_gather(const Stmt& s) {
  Gather gather;
  if (const auto* copy = s.as<Copy>()) {
    gather.shape = copy->source.shape;
    while (gather.point.size() < gather.shape.size()) gather.point.emplace_back("i");
    const std::vector<Expr> point(gather.point.begin(), gather.point.end());
    gather.to = {copy->destination.buffer, copy->destination.at(point)};
    gather.from = {copy->source.buffer, copy->source.at(point)};
    gather.layout = copy->wish;
  } else {
    const auto* loop = s.as<Parallel>();
    const auto store = loop ? as_one_store(loop->body) : std::nullopt;
    if (!store) return std::nullopt;
    Expr value = store->value;
    while (const auto* choice = value.as<Select>()) {
      const bool first = is_zero(choice->if_false);
      if (!first && !is_zero(choice->if_true)) return std::nullopt;
      gather.wanted = both(gather.wanted, first ? choice->condition : negation(choice->condition));
      value = Expr(first ? choice->if_true : choice->if_false);
    }
    if (!value.as<Load>()) return std::nullopt;
    gather = {loop->vars,
              shape_of(*loop),
              {store->buffer, store->indices},
              *value.as<Load>(),
              gather.wanted};
    gather.layout = loop->wish;
  }
  const bool suits = gather.to.buffer.in(Scope::Shared) && gather.from.buffer.in(Scope::Global) &&
                     gather.to.buffer->dtype == gather.from.buffer->dtype;
  return suits ? std::optional(gather) : std::nullopt;
}

Buffer tile_filled_by(const Stmt& s) {
  const auto gather = as_gather(s);
  if (!gather) return {};
  const Buffer& tile = gather->to.buffer;
  const bool whole =
      s.as<Copy>() ? s.as<Copy>()->destination.is_whole()
                   : gather->shape == tile.static_shape() &&
                         equal(gather->to.indices, {gather->point.begin(), gather->point.end()});
  return whole ? tile : Buffer();
}

int64_t bytes_surely_filled(const Stmt& s, const Facts& outer) {
  const Gather gather = as_gather(s).value();
  Facts facts = outer.branch();
  for (size_t axis = 0; axis < gather.shape.size(); ++axis)
    facts.define_index(gather.point[axis], i32(gather.shape[axis]));
  const Buffer& tile = gather.to.buffer;
  const bool is_inside = is_int(simplify(in_bounds(tile, gather.to.indices), facts), 1);
  return is_inside ? product(gather.shape) * bytes(tile->dtype) : 0;
}

bool threads_can_start(const Stmt& s, const GpuEnv& env) {
  const auto gather = as_gather(s);
  return env.target.has_async_copy && gather && in_runs(*gather, env.facts);
}

Buffer tensor_read_by(const Stmt& s) { return as_gather(s).value().from.buffer; }

std::optional<Declined> obstacle_to_cp_async(const Stmt& s, const GpuEnv& env) {
  if (threads_can_start(s, env)) return std::nullopt;
  if (!env.target.has_async_copy) return because(env.target.arch, " has no asynchronous copies");
  return because("what it takes from '", tensor_read_by(s)->name,
                 "' is not known to start on multiples of 4 bytes");
}

Stmt expand_gather(const Stmt& s, const GpuEnv& env) {
  Gather runs = in_runs(as_gather(s).value(), env.facts).value();
  std::vector<Stmt> lookups;
  for (Expr& index : runs.from.indices) {
    if (!reads_memory(index) || !is_int(runs.wanted, 1)) continue;
    const Var place("place", index.type());
    lookups.emplace_back(s.loc(), Let{place, std::exchange(index, place)});
  }
  const int size = static_cast<int>(runs.width) * bytes(runs.to.buffer->dtype);
  const Expr present = runs.from.buffer->is_all_memory
                           ? runs.wanted
                           : both(runs.wanted, in_bounds(runs.from.buffer, runs.from.indices));
  const Stmt start(s.loc(), Instruction{Opcode::CopyAsync,
                                        {address(runs.to.buffer, runs.to.indices),
                                         address(runs.from.buffer, runs.from.indices),
                                         select(present, i32(size), i32(0))},
                                        {.count = size}});
  const FragmentLayout layout = runs.layout.value_or(
      sparing_divisions(FragmentLayout::coalesced(runs.shape, env.threads(),
                                                  static_cast<int>(runs.shape.size()) - 1, 1),
                        runs.point, block({block(lookups), start}), size));
  Code code(s.loc(), env.facts);
  const LoopKind kind = env.is_helper() || layout.slots() > kMostUnrolledPieces
                            ? LoopKind::Rolled
                            : LoopKind::Unrolled;
  code.loop("piece", i32(layout.slots()), kind, [&](const Var& slot) {
    const std::vector<Expr> point = coordinates(layout, env.thread, slot);
    Expr mine = both(lt(env.thread, layout.threads()), is_first_replica(layout, env.thread));
    Substitution values;
    for (int axis = 0; axis < layout.rank(); ++axis) {
      if (layout.overhangs(axis)) mine = both(mine, lt(point[axis], runs.shape[axis]));
      values[runs.point[axis]] = point[axis];
    }
    code.when(mine, [&] { code.add(substitute(block({block(lookups), start}), values)); });
  });
  return code.finish();
}

}  // namespace tw
