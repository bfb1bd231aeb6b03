/// Serial loops, statements, and the separation of full tiles.

#include <algorithm>

#include "builder/arithmetic.h"
#include "loops/generate/generate.h"
#include "loops/generate/writer.h"
#include "loops/nest/dependences.h"

namespace tw::loops {
namespace {

/// The iterations of the loops around a span in which some tile in it may not be full.
Set partial_tiles(const Nest& nest, Span span) {
  Set partial = Set::nothing();
  for (const Statement& s : nest[span]) {
    for (const Loop& loop : std::span(s.loops).subspan(span.depth)) {
      if (loop.width == 0 || loop.tag == Tag::Matrix) continue;
      const Set whole =
          s.domain.without({loop.var}) & both(le(0, loop.var), lt(loop.var, loop.width));
      partial = partial | (whole - s.domain).without(s.vars(span.depth)).relaxed();
    }
  }
  return partial;
}

}  // namespace

Function generate(const Nest& nest, bool for_gpu) { return Writer(nest, for_gpu).function(); }

Function Writer::function() {
  const Stmt work = body(nest_.all(), {nest_.sizes, Runner::Host});
  Function made = nest_.function;
  made.body = block({made.body, storage_.on_host(), work, exchanges_.at_end()});
  return made;
}

Stmt Writer::when(const Expr& condition, const Stmt& then) const {
  if (!then || is_int(condition, 0)) return {};
  return is_int(condition, 1) ? then : Stmt(then.loc(), If{condition, then});
}

Stmt Writer::by_one_thread(const Stmt& work) const {
  return work && on_gpu_ ? Stmt(work.loc(), Parallel{{Var("one")}, {i32(1)}, work}) : work;
}

bool Writer::has_loop(Span span, const std::function<bool(const Loop&)>& test) const {
  return std::ranges::any_of(nest_[span], [&](const Statement& s) {
    return std::ranges::any_of(std::span(s.loops).subspan(span.depth), test);
  });
}

Stmt Writer::body(Span span, const Site& site) {
  const Stmt allocations = storage_.enter(span, site.runner);
  if (site.runner == Runner::Host) return on_host(span, site);
  return block(
      {allocations, separated(span, site, [&](const Site& in) { return parts(span, in); })});
}

Stmt Writer::parts(Span span, const Site& site) {
  std::vector<Stmt> all;
  for (const Span child : nest_.children(span)) {
    all.push_back(separated({child.first, child.last, span.depth}, site,
                            [&](const Site& in) { return part(child, span.depth, in); }));
  }
  return block(all);
}

/// The test stands just inside the last loop that counts tiles.
Stmt Writer::separated(Span span, Site site, const std::function<Stmt(const Site&)>& write) {
  if (site.is_separated || has_loop(span, [](const Loop& loop) { return loop.counts_tiles; }))
    return write(site);
  site.is_separated = true;
  const Set partial = partial_tiles(nest_, span) & site.context;
  if (partial.is_empty()) return write(site);
  const Set full =
      ((nest_.domain_of(span, span.depth).relaxed() & site.context) - partial).given(site.context);
  if (full.pieces().size() != 1) return write(site);
  Site inside = site;
  inside.context = site.context & full;
  const Stmt fast = clone(write(inside));
  const Stmt general = write(site);
  return fast ? Stmt(fast.loc(), If{full.condition(), fast, general}) : general;
}

Stmt Writer::part(Span span, size_t depth, const Site& site) {
  if ((nest_.domain_of(span, depth) & site.context).is_empty()) return {};
  const auto is_shared = [](const Loop& loop) {
    return loop.tag == Tag::Threads || loop.tag == Tag::Matrix;
  };
  if (on_gpu_ && site.runner == Runner::Block &&
      !has_loop({span.first, span.last, depth}, is_shared)) {
    Site alone = site;
    alone.runner = Runner::Thread;
    return by_one_thread(part(span, depth, alone));
  }
  if (span.depth == depth) return statement(span.first, site);

  const Tag tag = nest_.loop_of(span).tag;
  const bool is_innermost = !has_loop(span, [](const Loop&) { return true; });
  if (site.runner == Runner::Block) {
    if (tag == Tag::Matrix) return products(span, site);
    if (tag == Tag::Threads && on_gpu_)
      return together(band(
                          span, site, [](Tag next) { return next == Tag::Threads; }, true),
                      span, site);
    if (!on_gpu_ && (tag == Tag::Vector || (tag == Tag::Threads && is_innermost)))
      return vector(span, site);
  }
  const bool has_vectors =
      on_gpu_ && tag == Tag::Vector && is_innermost &&
      std::ranges::none_of(nest_[span], [](const Statement& s) { return s.reduction.has_value(); });
  return serial(span, site,
                tag == Tag::Unrolled ? LoopKind::Unrolled
                : has_vectors        ? LoopKind::Vectorized
                                     : LoopKind::Serial,
                site.runner);
}

Bounds Writer::range_of(Span span, const Vars& beside, const Set& context, bool wants_box) {
  constexpr int64_t kLargestBox = 1 << 16;
  const Loop& loop = nest_.loop_of(span);
  const Set values = nest_.domain_of(span, span.depth).without(beside);
  if (loop.bound) {
    return {constant(loop.var.type(), 0), cast(loop.var.dtype(), storage_.placed(loop.bound)),
            values, values.without({loop.var}).given(context).condition()};
  }
  const std::optional<Bounds> box = wants_box ? box_of(loop.var, values) : std::nullopt;
  return box && as_int(box->count) <= kLargestBox ? *box
                                                  : bounds_of(loop.var, values, context).value();
}

Stmt Writer::serial(Span span, const Site& site, LoopKind kind, Runner inner_runner) {
  const Var& var = nest_.loop_of(span).var;
  const SourceLoc& loc = nest_.statements[span.first].loc;
  const Bounds range =
      site.runner == Runner::Host
          ? bounds_of(var, whole_.domain_of(span, span.depth), site.context).value()
          : range_of(span, {}, site.context, false);
  Site inside = site;
  inside.context = site.context & range.implied;
  inside.runner = inner_runner;
  const Stmt work = body(span, inside);
  if (!work) return {};
  if (kind == LoopKind::Unrolled && !as_int(range.count)) kind = LoopKind::Serial;
  const Statement& last = nest_.statements[span.last - 1];
  const bool feeds_products = site.runner == Runner::Block && last.loops.size() == span.depth + 3 &&
                              last.loops.back().tag == Tag::Matrix;

  const Var first(var.name() + "_first", var.type()), count(var.name() + "_count", var.type());
  const Var trip(var.name(), var.type());
  const For loop{trip, as_int(range.count) ? range.count : count,
                 block({{loc, Let{var, first + trip}}, work}), kind,
                 feeds_products ? For::kAnyStages : 0};
  return when(range.needed,
              block({{loc, Let{first, range.first}}, {loc, Let{count, range.count}}, {loc, loop}}));
}

Stmt Writer::statement(size_t at, const Site& site) {
  const Statement& s = nest_.statements[at];
  const Expr runs = both(s.domain.given(site.context).condition(), storage_.placed(s.predicate));
  const Expr value = storage_.placed(s.value);
  if (const auto partial = partial_sums_.find(at); partial != partial_sums_.end())
    return when(
        runs,
        {s.loc,
         Update{partial->second, {i32(0)}, cast(partial->second->dtype, value), *s.reduction}});
  if (s.reduction) return when(runs, combine(at, value, site));
  const Expr element = storage_.placed(s.element());
  return when(runs, {s.loc, Store{element.as<Load>()->buffer, element.as<Load>()->indices, value}});
}

Stmt Writer::combine(size_t at, const Expr& term, const Site& site) {
  const Statement& s = nest_.statements[at];
  const Expr element = storage_.placed(s.element());
  const auto& [buffer, indices] = *element.as<Load>();
  const auto races = [&](size_t depth) { return carries_terms(nest_, at, depth); };
  if (std::ranges::any_of(site.concurrent, races))
    return {s.loc, Update{buffer, indices, cast(buffer->dtype, term), *s.reduction}};
  return {s.loc, Store{buffer, indices,
                       cast(buffer->dtype, language::apply(*s.reduction, element, term))}};
}

}  // namespace tw::loops
