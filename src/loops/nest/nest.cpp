#include "loops/nest/nest.h"

#include <algorithm>

namespace tw::loops {

std::string unused(const std::string& wish,
                   const std::function<bool(const std::string&)>& is_taken) {
  std::string name = wish;
  for (int number = 2; is_taken(name); ++number) name = cat(wish, '_', number);
  return name;
}

std::string Statement::unused_loop_name(const std::string& wish) const {
  return unused(wish,
                [&](const std::string& candidate) { return depth_of(candidate).has_value(); });
}

Vars Statement::vars(size_t from, size_t to) const {
  Vars all;
  for (size_t depth = from; depth < std::min(to, loops.size()); ++depth)
    all.push_back(loops[depth].var);
  return all;
}

std::optional<size_t> Statement::depth_of(std::string_view loop) const {
  for (size_t depth = 0; depth < loops.size(); ++depth) {
    if (loops[depth].var.name() == loop) return depth;
  }
  return std::nullopt;
}

void Statement::rewrite(const std::function<Expr(const Expr&)>& f) {
  const Expr place = f(element());
  target = place.as<Load>()->buffer;
  indices = place.as<Load>()->indices;
  value = f(value);
  predicate = f(predicate);
  for (Loop& loop : loops) {
    if (loop.bound) loop.bound = f(loop.bound);
  }
}

void Statement::substitute(const Substitution& values) {
  const auto replace = [&](const Expr& e) { return tw::substitute(e, values); };
  rewrite(replace);
  domain = domain.substitute(values);
  if (owner) owner = replace(owner);
  for (auto& [index, e] : iteration) e = replace(e);
  for (Time::Level& level : stamp.levels) level.value = replace(level.value);
}

size_t shared_depth(const Statement& a, const Statement& b) {
  const auto differ = std::ranges::mismatch(a.loops, b.loops, {}, &Loop::var, &Loop::var);
  return differ.in1 - a.loops.begin();
}

Span Nest::body_of(size_t statement, size_t depth) const {
  const auto is_inside = [&](size_t other) {
    return other < statements.size() &&
           shared_depth(statements[other], statements[statement]) > depth;
  };
  Span body{statement, statement + 1, depth + 1};
  while (is_inside(body.first - 1)) --body.first;
  while (is_inside(body.last)) ++body.last;
  return body;
}

std::vector<Span> Nest::children(Span span) const {
  std::vector<Span> all;
  for (size_t at = span.first; at < span.last; at = all.back().last) {
    const bool is_lone = statements[at].loops.size() == span.depth;
    all.push_back(is_lone ? Span{at, at + 1, span.depth} : body_of(at, span.depth));
  }
  return all;
}

Time Nest::time_of(size_t statement) const {
  Time time{{}, statement};
  for (const Loop& loop : statements[statement].loops)
    time.levels.push_back({loop.var, loop.var, loop.tag});
  return time;
}

void Nest::insert(size_t place, Statement s) {
  statements.insert(statements.begin() + static_cast<ptrdiff_t>(place), std::move(s));
}

std::vector<Buffer> Nest::buffers() const {
  std::vector<Buffer> all;
  for (const Parameter& parameter : function.parameters) {
    if (const auto* tensor = std::get_if<Buffer>(&parameter)) all.push_back(*tensor);
  }
  for (const auto& [buffer, info] : temporaries) all.push_back(buffer);
  return all;
}

std::string Nest::unused_statement_name(const std::string& wish) const {
  return unused(wish, [&](const std::string& name) {
    return std::ranges::count(statements, name, &Statement::name) > 0;
  });
}

std::string Nest::unused_buffer_name(const std::string& wish) const {
  return unused(wish, [all = buffers()](const std::string& name) {
    return std::ranges::any_of(all, [&](const Buffer& buffer) { return buffer->name == name; });
  });
}

Set Nest::domain_of(Span span, size_t depth) const {
  Set all = Set::nothing();
  for (const Statement& s : (*this)[span]) all = all | s.domain.without(s.vars(depth));
  return all;
}

void Nest::renew(Span span) {
  Substitution fresh;
  for (size_t at = span.first; at < span.last; ++at) {
    Statement& s = statements[at];
    for (Loop& loop : std::span(s.loops).subspan(span.depth))
      loop.var =
          Var::from(fresh.try_emplace(loop.var, Var(loop.var.name(), index_type)).first->second);
    s.substitute(fresh);
  }
}

void Nest::isolate(Span body, size_t depth) {
  const Span outer = body_of(body.first, depth);
  renew({outer.first, body.first, depth});
  renew({body.last, outer.last, depth});
}

void Nest::redirect(Span span, const Buffer& from, const Buffer& to, const CellMap& map) {
  for (Statement& s : (*this)[span]) {
    const auto moved = [&](const Expr& e) {
      const auto* op = e.as<Load>();
      return op && op->buffer == from ? cast(from->dtype, load(to, map(s, op->indices))) : e;
    };
    if (s.target == from) {
      s.indices = map(s, s.indices);
      s.target = to;
      if (!s.reduction) s.value = cast(to->dtype, s.value);
    }
    s.rewrite([&](const Expr& e) { return rewrite_exprs(e, moved); });
  }
}

Buffer Nest::separate(Span span, const Buffer& buffer, size_t from, size_t to) {
  Buffer copies = add_temporary(buffer, buffer->name, to - from, buffer->dtype);
  redirect(span, buffer, copies, [&](const Statement& s, const std::vector<Expr>& cell) {
    return within(s.vars(from, to), cell);
  });
  temporaries.erase(buffer);
  return copies;
}

Buffer Nest::add_temporary(const Buffer& model, std::string name, size_t more_axes, DType dtype) {
  std::vector<Expr> shape(more_axes, i32(1));
  shape.insert(shape.end(), model->shape.begin(), model->shape.end());
  const Buffer made({std::move(name), dtype, Scope::Global, shape});
  Temporary& info = temporaries[made];
  if (temporaries.contains(model)) info = temporaries.at(model);
  info.hidden_axes += static_cast<int>(more_axes);
  return made;
}

std::vector<Expr> within(const Vars& iteration, const std::vector<Expr>& cell) {
  std::vector<Expr> all(iteration.begin(), iteration.end());
  all.insert(all.end(), cell.begin(), cell.end());
  return all;
}

}  // namespace tw::loops
