#include "loops/generate/storage.h"

#include <algorithm>

#include "analysis/simplify.h"
#include "loops/nest/dependences.h"

namespace tw::loops {
namespace {

// The bytes of one temporary: in a thread, in a GPU's block unless it was asked for, in a task.
constexpr int64_t kMostPrivate = 4096, kMostShared = 32 << 10, kMostInTask = 16 << 20;

bool iterations_share_cells(const Set& footprint, const Vars& loops) {
  Substitution others;
  Expr differ = boolean(false);
  for (const Var& var : loops)
    differ = either(differ, ne(var, others[var] = Var(var.name(), var.type())));
  return !(footprint & footprint.substitute(others) & differ).is_empty();
}

Bounds range_by_sizes(const Nest& nest, const Var& var, const Set& set, const Buffer& buffer) {
  const std::optional<Bounds> range = bounds_of(var, set, nest.sizes);
  if (!range || as_int(range->count).value_or(0) >= Loop::kUnbounded) {
    throw CompileError(
        nest.function.loc, "'", buffer->name, "' would need room for every ",
        "iteration of a loop whose bound is not affine; keep its uses together there");
  }
  return *range;
}

/// An axis that keeps iterations apart needs no room if the other axes do so already.
void drop_redundant_axes(Storage::Home& home, int hidden_axes) {
  Set cells = home.footprint;
  for (int axis = 0; axis < hidden_axes; ++axis) {
    const Var& index = home.cell[axis];
    if (!is_int(home.axes[axis].count, 1) && iterations_share_cells(cells, {index})) continue;
    home.axes[axis].count = constant(index.type(), 1);
    cells = cells.without({index});
  }
}

Storage::Home find_home(const Nest& nest, const Buffer& buffer, Span uses) {
  const Statement& first = nest.statements[uses.first];
  const Vars cell = cell_of(buffer, nest.index_type);
  Set cells = footprint(nest, uses, buffer, cell);
  while (iterations_share_cells(cells, first.vars(0, uses.depth)))
    cells = cells.without({first.loops[--uses.depth].var});

  Storage::Home home{
      uses.depth > 0 ? nest.body_of(uses.first, uses.depth - 1) : nest.all(), cell, cells, {}};
  for (const Var& index : cell) {
    const Set along = cells.without(all_but(cell, index));
    const std::optional<Bounds> box = box_of(index, along);
    home.axes.push_back(
        box && as_int(box->count) < Loop::kUnbounded
            ? *box
            : range_by_sizes(nest, index, along.without(first.vars(0, uses.depth)), buffer));
  }
  drop_redundant_axes(home, nest.temporaries.at(buffer).hidden_axes);
  return home;
}

/// How the statements of a span use a buffer, inside their own loops.
struct Usage {
  Usage(const Nest& nest, Span span, const Buffer& buffer) {
    for (size_t at = span.first; at < span.last; ++at) {
      const Statement& s = nest.statements[at];
      const std::vector<Access> uses = accesses_of(s, buffer);
      is_crossed |= std::ranges::any_of(
          uses, [&](const Access& use) { return !equal(use.indices, uses[0].indices); });
      for (size_t depth = span.depth; depth < s.loops.size() && s.target == buffer; ++depth) {
        const Tag tag = s.loops[depth].tag;
        if (tag < Tag::Threads) continue;
        const Span body = nest.body_of(at, depth);
        holds_products |= tag == Tag::Matrix;
        is_summed_into |= tag == Tag::Threads && carries_terms(nest, at, depth);
        is_written_together |= tag == Tag::Matrix;
        for (size_t other = body.first; other < body.last; ++other)
          is_written_together |= other != at && carries_terms(nest, other, depth);
      }
    }
  }

  bool holds_products = false;
  bool is_summed_into = false;       ///< Threads add to one cell.
  bool is_crossed = false;           ///< An instance uses several cells.
  bool is_written_together = false;  ///< Even on a CPU, that is in a Parallel.
};

/// Axes of one cell are left out.
std::vector<Expr> shape_of(const Storage::Home& home) {
  std::vector<Expr> shape;
  for (const Bounds& axis : home.axes) {
    if (!is_int(axis.count, 1)) shape.push_back(axis.count);
  }
  return shape;
}

}  // namespace

Storage::Storage(const Nest& nest, bool on_gpu) : nest_(nest), on_gpu_(on_gpu) {
  for (const auto& [buffer, info] : nest.temporaries) {
    if (const auto uses = uses_of(nest, buffer))
      homes_.emplace(buffer, find_home(nest, buffer, *uses));
  }
}

const Storage::Home* Storage::home_of(const Buffer& buffer) const {
  return homes_.contains(buffer) ? &homes_.at(buffer) : nullptr;
}

bool Storage::is_a_home(Span body) const {
  return std::ranges::any_of(homes_, [&](const auto& entry) { return entry.second.body == body; });
}

Buffer Storage::on_chip(const Buffer& logical, const Home& home, Runner runner) const {
  std::vector<int64_t> shape;
  double size = bytes(logical->dtype);
  for (const Expr& extent : shape_of(home))
    size *= static_cast<double>(shape.emplace_back(as_int(extent).value_or(0)));
  if (shape.empty()) shape = {1};

  const Usage usage(nest_, home.body, logical);
  const Memory wish =
      usage.holds_products ? Memory::Registers : nest_.temporaries.at(logical).memory;
  const int64_t room = runner == Runner::Thread         ? kMostPrivate
                       : on_gpu_ && wish == Memory::Any ? kMostShared
                                                        : kMostInTask;
  if (runner == Runner::Host || size <= 0 || size > static_cast<double>(room)) return {};
  const bool is_private = runner == Runner::Thread || (!on_gpu_ && !usage.is_written_together);
  const bool is_spread =
      wish == Memory::Registers && !usage.is_summed_into && !(on_gpu_ && usage.is_crossed);
  return {logical->name, logical->dtype,
          is_private  ? Scope::Local
          : is_spread ? Scope::Fragment
                      : Scope::Shared,
          shape};
}

void Storage::put_in_memory(const Buffer& logical, Home& home, Runner runner) {
  const Statement& first = nest_.statements[home.body.first];
  const Vars loops = first.vars(0, home.body.depth);
  std::vector<Expr> shape;
  for (size_t depth = 0; depth < loops.size() && runner != Runner::Host; ++depth) {
    if (!is_concurrent(first.loops[depth].tag)) continue;
    const Set values =
        nest_.domain_of(home.body, loops.size()).without(all_but(loops, loops[depth]));
    const Bounds range = range_by_sizes(nest_, loops[depth], values, logical);
    shape.push_back(range.count);
    home.copy.push_back(loops[depth] - range.first);
  }
  for (const Expr& extent : shape_of(home)) shape.push_back(extent);
  if (shape.empty()) shape = {i32(1)};
  for (Expr& extent : shape) extent = max(extent, 0);
  home.buffer = Buffer({logical->name, logical->dtype, Scope::Global, shape});
  on_host_.emplace_back(nest_.function.loc, Allocate{home.buffer});
}

Stmt Storage::enter(Span body, Runner runner) {
  std::vector<Stmt> allocations;
  for (auto& [logical, home] : homes_) {
    if (home.body != body || (home.buffer && home.buffer.in(Scope::Global))) continue;
    home.buffer = on_chip(logical, home, runner);
    if (home.buffer) {
      allocations.emplace_back(nest_.statements[body.first].loc, Allocate{home.buffer});
    } else {
      put_in_memory(logical, home, runner);
    }
  }
  return block(allocations);
}

Buffer Storage::without_tests(const Buffer& tensor) {
  if (keeps_tests_ || !tensor.in(Scope::Global)) return tensor;
  Buffer& view = views_[tensor];
  if (!view) {
    BufferInfo info = *tensor;
    info.unguarded = true;
    view = Buffer(info);
    on_host_.emplace_back(nest_.function.loc, Allocate{.buffer = view, .over = tensor});
  }
  return view;
}

Expr Storage::placed(const Expr& root) {
  return rewrite_exprs(root, [&](const Expr& e) {
    const auto* op = e.as<Load>();
    if (!op) return e;
    const Home* home = home_of(op->buffer);
    if (!home) return load(without_tests(op->buffer), op->indices);
    std::vector<Expr> indices = home->copy;
    for (size_t axis = 0; axis < home->axes.size(); ++axis) {
      const Bounds& range = home->axes[axis];
      if (!is_int(range.count, 1))
        indices.push_back(
            simplify(index_binary(BinaryOp::Sub, op->indices[axis], range.first), Facts()));
    }
    if (indices.empty()) indices = {i32(0)};
    for (Expr& index : indices)
      index = home->buffer.in(Scope::Global) ? index : cast(DType::I32, index);
    return load(without_tests(home->buffer), indices);
  });
}

}  // namespace tw::loops
