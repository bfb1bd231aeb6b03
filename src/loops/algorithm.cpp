#include "loops/algorithm.h"

#include <algorithm>

#include "builder/arithmetic.h"
#include "loops/commands/names.h"
#include "loops/nest/extract.h"
#include "loops/sets/bounds.h"

namespace tw::loops {
namespace {

void require_name(const std::string& name) {
  if (!is_name(name))
    throw CompileError({}, "a name has letters, digits and underscores, unlike ", spelled(name));
}

}  // namespace

Algorithm::Domain Algorithm::Domain::of(const std::vector<Expr>& iterators, const Expr& where,
                                        const Expr& shares) {
  const auto iterator = [](const Expr& e) {
    if (!e.as<Variable>()) throw CompileError({}, e, " is no iterator");
    return Var::from(e);
  };
  Domain made{{}, where, shares ? iterator(shares) : Var()};
  for (const Expr& e : iterators) made.iterators.push_back(iterator(e));
  return made;
}

Algorithm::Algorithm(std::string name, const SourceLoc& loc)
    : function_{std::move(name), {}, {}, loc} {}

void Algorithm::require_new(const std::string& name) const {
  require_name(name);
  const auto is_named = [&](const Parameter& parameter) {
    const auto* tensor = std::get_if<Buffer>(&parameter);
    return (tensor ? (*tensor)->name : std::get<Var>(parameter).name()) == name;
  };
  if (std::ranges::any_of(function_.parameters, is_named) ||
      std::ranges::any_of(temporaries_, is_named))
    throw CompileError({}, "'", name, "' is declared already");
}

Buffer Algorithm::buffer(std::string name, DType dtype, std::vector<Expr> shape) const {
  require_new(name);
  if (shape.empty())
    throw CompileError({}, "'", name, "' needs at least one axis; use the shape (1,)");
  if (bits(dtype) < 8) throw CompileError({}, "'", name, "' cannot hold ", dtype);
  for (Expr& extent : shape) {
    extent = language::as_index(extent, cat("a size of '", name, "'"));
    const auto varies = [&](const Expr& e) {
      return e.as<Load>() || (e.as<Variable>() && ranges_.contains(Var::from(e)));
    };
    if (any_expr(extent, varies) || as_int(extent).value_or(0) < 0)
      throw CompileError({}, extent, " cannot be a size of '", name, "'");
  }
  return Buffer({std::move(name), dtype, Scope::Global, std::move(shape)});
}

Buffer Algorithm::tensor(std::string name, DType dtype, std::vector<Expr> shape, bool is_input) {
  Buffer made = buffer(std::move(name), dtype, std::move(shape));
  function_.parameters.emplace_back(made);
  if (is_input) inputs_.insert(made);
  return made;
}

Var Algorithm::scalar(std::string name, DType dtype) {
  require_new(name);
  return std::get<Var>(function_.parameters.emplace_back(Var(std::move(name), dtype)));
}

Buffer Algorithm::temporary(std::string name, DType dtype, std::vector<Expr> shape) {
  return temporaries_.emplace_back(buffer(std::move(name), dtype, std::move(shape)));
}

Var Algorithm::iterator(std::string name, const Expr& first, const Expr& last) {
  require_name(name);
  const Expr from = language::as_index(first, "the bound of an iterator");
  const Expr to = language::as_index(last, "the bound of an iterator");
  Var var(std::move(name), language::promote(from.dtype(), to.dtype()));
  ranges_[var] = {cast(var.dtype(), from), cast(var.dtype(), to)};
  return var;
}

void Algorithm::require_known(const Expr& root, const Vars& iterators, const SourceLoc& loc) const {
  const Vars sizes = dynamic_sizes(function_);
  for_each_expr(root, [&](const Expr& e) {
    if (const auto* op = e.as<Load>();
        op && std::ranges::count(function_.parameters, Parameter(op->buffer)) +
                      std::ranges::count(temporaries_, op->buffer) ==
                  0)
      throw CompileError(loc, "'", op->buffer->name, "' belongs to another algorithm");
    if (!e.as<Variable>()) return;
    const Var var = Var::from(e);
    if (std::ranges::count(iterators, var) + std::ranges::count(sizes, var) +
            std::ranges::count(function_.parameters, Parameter(var)) >
        0)
      return;
    throw CompileError(loc, "'", var.name(),
                       ranges_.contains(var)
                           ? "' must be among the iterators, before any whose bounds use it"
                           : "' is no parameter, and no size of a tensor so far");
  });
}

void Algorithm::update(std::string name, const Domain& domain, const Expr& element,
                       const Expr& value, const SourceLoc& loc) {
  require_name(name);
  if (std::ranges::count(computations_, name, &Computation::name) > 0)
    throw CompileError(loc, "a computation is named '", name, "' already");
  const auto* place = element.as<Load>();
  if (!place) throw CompileError(loc, "an update needs an element of a buffer, not ", element);
  if (inputs_.contains(place->buffer))
    throw CompileError(loc, "'", place->buffer->name, "' is an input, and cannot be written");

  Vars outer;
  for (const Var& var : domain.iterators) {
    if (!ranges_.contains(var))
      throw CompileError(loc, "'", var.name(), "' is no iterator of this algorithm");
    if (std::ranges::count(outer, var.name(), &Var::name) > 0)
      throw CompileError(loc, "two iterators are named '", var.name(), "'");
    require_known(ranges_.at(var).last - ranges_.at(var).first, outer, loc);
    outer.push_back(var);
  }
  Computation made{std::move(name),
                   loc,
                   domain,
                   0,
                   {place->buffer, place->indices, cast(element.dtype(), value)}};
  made.domain.where = domain.where ? language::truth(domain.where) : boolean(true);
  for (const Expr& e : {element, value, made.domain.where}) require_known(e, outer, loc);
  for (const Expr& extent : place->buffer->shape) require_known(extent, {}, loc);

  if (domain.shares) {
    const Vars before = computations_.empty() ? Vars() : computations_.back().domain.iterators;
    made.shared = std::ranges::find(outer, domain.shares) - outer.begin() + 1;
    if (std::ranges::mismatch(outer, before).in1 - outer.begin() <
        static_cast<ptrdiff_t>(made.shared))
      throw CompileError(
          loc, "to share '", domain.shares.name(),
          "', this and the computation before must have the same iterators down to it");
  }
  computations_.push_back(std::move(made));
}

Buffer Algorithm::computation(std::string name, const Domain& domain, const Expr& value,
                              const SourceLoc& loc) {
  Set points;
  for (const Var& size : dynamic_sizes(function_)) points = points & le(0, size);
  const Set sizes = points;
  for (const Var& var : domain.iterators) {
    if (!ranges_.contains(var))
      throw CompileError(loc, "'", var.name(), "' is no iterator of this algorithm");
    points = points & both(le(ranges_.at(var).first, var), lt(var, ranges_.at(var).last));
  }
  std::vector<Expr> shape;
  for (const Var& var : domain.iterators) {
    const auto range = bounds_of(var, points.without(all_but(domain.iterators, var)), sizes);
    if (!range || !(points & lt(var, 0)).is_empty())
      throw CompileError(
          loc, "'", var.name(),
          "' may be negative, or has no affine bound; declare a temporary, and update that");
    shape.push_back(max(range->first + range->count, 0));
  }
  Buffer made = temporary(name, value.dtype(), shape);
  try {
    update(std::move(name), domain, load(made, {domain.iterators.begin(), domain.iterators.end()}),
           value, loc);
  } catch (const CompileError&) {
    temporaries_.pop_back();
    throw;
  }
  return made;
}

Stmt Algorithm::loops(std::span<const Computation> all, size_t depth) const {
  std::vector<Stmt> parts;
  for (auto first = all.begin(); first != all.end();) {
    const auto last =
        std::find_if(first + 1, all.end(), [&](const Computation& c) { return c.shared <= depth; });
    if (first->domain.iterators.size() == depth) {
      parts.emplace_back(first->loc, If{first->domain.where, {first->loc, first->store}});
    } else {
      const Var& var = first->domain.iterators[depth];
      const Range& range = ranges_.at(var);
      const Var start(var.name() + "_start", var.type()), trip(var.name() + "_trip", var.type());
      const Stmt body =
          block({{first->loc, Let{var, start + trip}}, loops({first, last}, depth + 1)});
      parts.push_back(clone(block({{first->loc, Let{start, range.first}},
                                   {first->loc, For{trip, range.last - start, body}}})));
    }
    first = last;
  }
  return block(parts);
}

Function Algorithm::function() const {
  std::vector<Stmt> host;
  for (const Buffer& buffer : temporaries_) host.emplace_back(function_.loc, Allocate{buffer});
  host.emplace_back(function_.loc,
                    Kernel{{Var("block")}, {i32(1)}, Var("thread"), 1, loops(computations_, 0)});
  Function made = function_;
  made.body = block(host);
  return made;
}

Nest Algorithm::nest() const {
  std::vector<std::string> names;
  for (const Computation& c : computations_) names.push_back(c.name);
  return extract(function(), names);
}

}  // namespace tw::loops
