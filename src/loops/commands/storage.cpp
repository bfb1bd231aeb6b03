/// The commands that decide where values are kept.

#include <algorithm>

#include "loops/commands/formulas.h"
#include "loops/commands/names.h"
#include "loops/schedule.h"

namespace tw::loops {
namespace {

using CellMap = std::function<std::vector<Expr>(const std::vector<Expr>&)>;

/// A write that would land on another cell's value before that is read.
std::optional<Witness> find_lost_value(const Nest& nest, const Buffer& buffer, const CellMap& map) {
  for (size_t from = 0; from < nest.statements.size(); ++from) {
    if (nest.statements[from].target != buffer) continue;
    const Statement writer = twin_of(nest.statements[from]);
    for (size_t to = 0; to < nest.statements.size(); ++to) {
      const Statement& reader = nest.statements[to];
      for (const Access& read : accesses_of(reader, buffer)) {
        if (!read.reads) continue;
        const Set lands = writer.domain & reader.domain & writer.predicate & read.condition &
                          same_cell(map(writer.indices), map(read.indices)) &
                          negation(same_cell(writer.indices, read.indices)) &
                          precedes(writer.stamp, reader.stamp);
        if (lands.is_empty()) continue;
        const Set lost = lands & exposed(nest, nest.all(), to, read, &writer.stamp);
        if (lost.is_empty()) continue;
        Witness witness = witness_of(nest, lost, writer, read, reader, read);
        witness.source.writes = witness.displaces = true;
        witness.sink.writes = false;
        return witness;
      }
    }
  }
  return std::nullopt;
}

/// The cells whose values a span needs from before, or may leave as they were.
Set needed_by(const Nest& nest, Span body, const Buffer& buffer, const Vars& cell) {
  Set cells = Set::nothing();
  for (size_t at = body.first; at < body.last; ++at) {
    const Statement& s = nest.statements[at];
    for (const Access& access : accesses_of(s, buffer)) {
      const auto has_bound = [](const Loop& loop) { return static_cast<bool>(loop.bound); };
      const bool is_sure = is_int(s.predicate, 1) && access.is_affine() &&
                           std::ranges::none_of(std::span(s.loops).subspan(body.depth), has_bound);
      if (!access.reads && is_sure) continue;
      cells = cells |
              touched(exposed(nest, body, at, access), access, cell).without(s.vars(body.depth));
    }
  }
  return cells;
}

/// A statement that copies these cells between a buffer and its cache, in each iteration of a loop.
Statement copy_of(const Nest& nest, Span body, const Buffer& buffer, const Buffer& cache,
                  const Vars& cell, const Set& cells, bool loads) {
  Statement s = nest.statements[body.first];
  s.name = nest.unused_statement_name(cat(loads ? "load_" : "store_", buffer->name));
  s.loops.resize(body.depth);
  const Vars outer = s.vars();
  Substitution indices;
  std::vector<Expr> place;
  for (size_t axis = 0; axis < cell.size(); ++axis) {
    const Var index(s.unused_loop_name(cat("axis", axis)), nest.index_type);
    s.loops.push_back({index, Tag::Threads});
    place.push_back(indices[cell[axis]] = index);
  }
  s.domain = cells.substitute(indices);
  s.predicate = boolean(true);
  s.reduction.reset();
  s.target = loads ? cache : buffer;
  s.indices = loads ? within(outer, place) : place;
  s.value = cast(s.target->dtype, loads ? load(buffer, place) : load(cache, within(outer, place)));
  s.iteration.clear();
  for (const Var& var : s.vars()) s.iteration.emplace_back(var.name(), var);
  return s;
}

void add_cache(Nest& nest, Span body, const Buffer& buffer, Memory memory) {
  const Vars cell = cell_of(buffer, nest.index_type);
  const Set needed = needed_by(nest, body, buffer, cell);
  const Set written = footprint(nest, body, buffer, cell, true);
  const bool holds_sums = std::ranges::any_of(
      nest[body], [&](const Statement& s) { return s.target == buffer && s.reduction; });
  const Buffer cache =
      nest.add_temporary(buffer, nest.unused_buffer_name(buffer->name + "_cache"), body.depth,
                         holds_sums && is_narrow_float(buffer->dtype) ? DType::F32 : buffer->dtype);
  nest.temporaries.at(cache).memory = memory;
  nest.redirect(body, buffer, cache, [&](const Statement& s, const std::vector<Expr>& indices) {
    return within(s.vars(0, body.depth), indices);
  });
  if (!written.is_empty())
    nest.insert(body.last, copy_of(nest, body, buffer, cache, cell, written, false));
  if (!needed.is_empty())
    nest.insert(body.first, copy_of(nest, body, buffer, cache, cell, needed, true));
}

}  // namespace

void Schedule::remap(const std::string& command, Name name, const CellMap& map) {
  const auto change = [&](Nest& nest) {
    const Buffer buffer = temporary_named(nest, name);
    for (const Statement& s : nest.statements) {
      if (!std::ranges::all_of(accesses_of(s, buffer), &Access::is_affine))
        refuse(s.name, " has an index of '", name, "' that is not affine");
    }
    const Temporary info = nest.temporaries.at(buffer);
    const auto moved = [&](std::vector<Expr> cell) {
      const std::vector<Expr> own = map({cell.begin() + info.hidden_axes, cell.end()});
      cell.resize(info.hidden_axes);
      cell.insert(cell.end(), own.begin(), own.end());
      return cell;
    };
    const size_t rank = moved(buffer->shape).size();
    if (const auto lost = checks_ ? find_lost_value(nest, buffer, moved) : std::nullopt)
      throw IllegalSchedule(command, *lost);
    const Buffer mapped(name, buffer->dtype, Scope::Global, std::vector<int64_t>(rank, 1));
    nest.redirect(nest.all(), buffer, mapped,
                  [&](const Statement&, const std::vector<Expr>& cell) { return moved(cell); });
    nest.temporaries.erase(buffer);
    nest.temporaries[mapped] = info;
  };
  apply(command, change, Change::Cells);
}

void Schedule::store(Name buffer, Name mapping) {
  remap(call("store", buffer, mapping), buffer, [&](const std::vector<Expr>& cell) {
    const std::vector<std::string> sides = parts_of(mapping, "->");
    const std::vector<std::string> axes = parts_of(sides[0], ",");
    std::map<std::string, Expr> names;
    for (size_t axis = 0; axis < std::min(axes.size(), cell.size()); ++axis) {
      if (is_name(axes[axis])) names[axes[axis]] = cell[axis];
    }
    if (sides.size() != 2 || axes.size() != cell.size() || names.size() != cell.size())
      refuse("a mapping has a name for each of the ", cell.size(),
             " axes, as in 'i, j -> j, i % 4'");
    std::vector<Expr> moved;
    for (const std::string& formula : parts_of(sides[1], ","))
      moved.push_back(parse_formula(formula, names, nest_.index_type));
    return moved;
  });
}

void Schedule::fold(Name buffer, int axis, int64_t size) {
  remap(call("fold", buffer, axis, size), buffer, [&](std::vector<Expr> cell) {
    if (axis < 0 || axis >= std::ssize(cell)) refuse("'", buffer, "' has ", cell.size(), " axes");
    if (size < 1 || size > INT32_MAX) refuse("the size must be a positive int32");
    cell[axis] = cell[axis] % size;
    return cell;
  });
}

void Schedule::cache(Name name, Name loop, Name memory) {
  const auto change = [&](Nest& nest) {
    if (memory != "shared" && memory != "registers")
      refuse("the memory is 'shared' or 'registers'");
    const Buffer buffer = buffer_named(nest, name);
    std::vector<Span> bodies = loops_named(nest, loop);
    std::erase_if(bodies, [&](Span body) {
      return std::ranges::all_of(
          nest[body], [&](const Statement& s) { return accesses_of(s, buffer).empty(); });
    });
    if (bodies.empty()) refuse("'", name, "' is not used in '", loop, "'");
    for (size_t i = bodies.size(); i-- > 0;) {
      for (const Loop& outer : std::span(nest[bodies[i]][0].loops).first(bodies[i].depth)) {
        if (outer.bound && reads(outer.bound, buffer))
          refuse("'", name, "' decides the bound of '", outer.var.name(), "'");
      }
      add_cache(nest, bodies[i], buffer, memory == "shared" ? Memory::Shared : Memory::Registers);
    }
    // No order has changed, but concurrent iterations may now copy one cell.
    stamp(nest);
  };
  apply(call("cache", name, loop, memory), change, Change::Cells);
}

}  // namespace tw::loops
