/// The commands that compute a temporary where it is used, and so perhaps more than once.

#include <algorithm>

#include "loops/commands/names.h"
#include "loops/schedule.h"

namespace tw::loops {
namespace {

std::vector<Statement> take_producers(Nest& nest, const Buffer& buffer) {
  std::vector<Statement> producers;
  std::erase_if(nest.statements, [&](const Statement& s) {
    if (s.target == buffer) producers.push_back(s);
    return s.target == buffer;
  });
  if (producers.empty()) refuse("nothing writes '", buffer->name, "'");
  for (const Statement& s : producers) {
    if (!std::ranges::all_of(s.indices, is_affine))
      refuse(s.name, " has an index of '", buffer->name, "' that is not affine");
  }
  return producers;
}

/// The loop of that name around all that reads a buffer.
Span loop_around_readers(const Nest& nest, const Buffer& buffer, const std::string& loop) {
  const std::optional<Span> readers = uses_of(nest, buffer);
  if (!readers) refuse("nothing else reads '", buffer->name, "'");
  for (const Span body : loops_named(nest, loop)) {
    if (body.first <= readers->first && readers->last <= body.last && body.depth <= readers->depth)
      return body;
  }
  refuse("'", buffer->name, "' is read outside '", loop, "'");
}

/// A producer's instances that write `needed`, inside the first `depth` loops of a host.
Statement hosted(Statement s, const Statement& host, size_t depth, const Set& needed,
                 const Vars& cell, Substitution& renamed) {
  const size_t shared = shared_depth(s, host);
  if (shared >= depth) refuse(s.name, " is in that loop already");
  const std::vector<Loop> own(s.loops.begin() + static_cast<ptrdiff_t>(shared), s.loops.end());
  s.loops.assign(host.loops.begin(), host.loops.begin() + static_cast<ptrdiff_t>(depth));
  for (Loop loop : own) {
    const Var fresh(s.unused_loop_name(loop.var.name()), loop.var.type());
    loop.var = Var::from(renamed.try_emplace(loop.var, fresh).first->second);
    s.loops.push_back(loop);
  }
  s.substitute(renamed);
  s.domain = s.domain & needed.substitute(as_cell(cell, s.indices));
  return s;
}

/// From the indices of a cell to the only instance that writes it.
std::function<Substitution(const std::vector<Expr>&)> writer_of(const Statement& s, DType type) {
  const Vars cell = cell_of(s.target, type);
  const auto instance =
      (s.domain & same_cell(s.indices, {cell.begin(), cell.end()})).solve(s.vars());
  const auto has_bound = [](const Loop& loop) { return static_cast<bool>(loop.bound); };
  if (!instance || accesses_of(s, s.target).size() > 1 || s.reduction || !is_int(s.predicate, 1) ||
      std::ranges::any_of(s.loops, has_bound))
    refuse(s.name, " must write each cell of '", s.target->name, "' once, and read none");
  return [=](const std::vector<Expr>& indices) {
    Substitution found = *instance;
    for (auto& [var, value] : found) value = substitute(value, as_cell(cell, indices));
    return found;
  };
}

}  // namespace

void Schedule::compute_at(Name name, Name loop) {
  const auto change = [&](Nest& nest) {
    const Buffer buffer = temporary_named(nest, name);
    const std::vector<Statement> producers = take_producers(nest, buffer);
    Span body = loop_around_readers(nest, buffer, loop);
    const Vars cell = cell_of(buffer, nest.index_type);
    const Set needed = footprint(nest, body, buffer, cell);
    const size_t reader = uses_of(nest, buffer)->first;
    const Statement host = nest.statements[reader];

    size_t place = host.loops.size() > body.depth ? nest.body_of(reader, body.depth).first : reader;
    size_t shared = body.depth;
    Substitution renamed;
    for (const Statement& producer : producers) {
      shared = std::min(shared, shared_depth(producer, host));
      const Statement moved = hosted(producer, host, body.depth, needed, cell, renamed);
      if (moved.domain.is_empty()) continue;
      nest.insert(place++, moved);
      ++body.last;
    }
    if (has_exposed_reads(nest, body, nest.separate(body, buffer, shared, body.depth)))
      refuse("an iteration of '", loop, "' needs cells of '", name, "' that it would not compute");
  };
  apply(call("compute_at", name, loop), change, Change::Cells);
}

void Schedule::inline_(Name name) {
  const std::string command = call("inline", name);
  apply(command, [&](Nest& nest) {
    const Buffer buffer = temporary_named(nest, name);
    const Nest before = nest;
    const std::vector<Statement> producers = take_producers(nest, buffer);
    if (producers.size() > 1) refuse("'", name, "' is written by more than one statement");
    const Statement& producer = producers[0];
    const auto writer = writer_of(producer, nest.index_type);

    // A copy of the producer before each read shows whether its operands are still the same there.
    Nest trial = nest;
    for (size_t at = nest.statements.size(); at-- > 0;) {
      const Statement& reader = nest.statements[at];
      for (const Access& read : accesses_of(reader, buffer)) {
        if (!exposed(before, before.all(), statement_named(before, reader.name), read).is_empty())
          refuse(reader.name, " may read a cell of '", name, "' that has not been written");
        Statement copy = producer;
        copy.substitute(writer(read.indices));
        copy.loops = reader.loops;
        copy.domain = reader.domain & read.condition;
        copy.target = Buffer(name, buffer->dtype, Scope::Global,
                             std::vector<int64_t>(copy.loops.size() + 1, 1));
        copy.indices = within(copy.vars(), {i32(0)});
        trial.insert(at, copy);
      }
    }
    if (const auto broken = checks_ ? find_broken_dependence(trial, true) : std::nullopt)
      throw IllegalSchedule(command, *broken);

    const auto computed = [&](const Expr& e) {
      const auto* op = e.as<Load>();
      return op && op->buffer == buffer ? substitute(producer.value, writer(op->indices)) : e;
    };
    for (Statement& s : nest.statements)
      s.rewrite([&](const Expr& e) { return rewrite_exprs(e, computed); });
    nest.temporaries.erase(buffer);
  });
}

}  // namespace tw::loops
