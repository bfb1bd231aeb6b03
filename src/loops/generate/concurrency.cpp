/// Grids, threads, vectors and products.

#include <algorithm>

#include "loops/generate/hoisting.h"
#include "loops/generate/products.h"
#include "loops/generate/writer.h"
#include "loops/nest/dependences.h"
#include "support/integer.h"

namespace tw::loops {
namespace {

constexpr int64_t kWarp = 32, kSpread = 128, kMostThreads = 256;

}  // namespace

bool Writer::opens_kernel(Span span, size_t depth) const {
  return std::ranges::any_of(nest_[span], [&](const Statement& s) {
    const auto loops = std::span(s.loops).subspan(depth);
    const auto first =
        std::ranges::find_if(loops, [](const Loop& l) { return is_concurrent(l.tag) || l.bound; });
    return first != loops.end() && is_grid(first->tag);
  });
}

Stmt Writer::on_host(Span span, const Site& site) {
  std::vector<Stmt> all;
  Span waiting{span.first, span.first, span.depth};
  const auto launch = [&](Span part, bool has_grid) {
    return block(
        {kernel(part, site, has_grid), exchanges_.after({part.first, part.last, span.depth})});
  };
  for (const Span child : nest_.children(span)) {
    if (!opens_kernel(child, span.depth)) {
      waiting.last = child.last;
      continue;
    }
    all.push_back(launch(waiting, false));
    waiting.first = waiting.last = child.last;
    if ((nest_.domain_of(child, span.depth) & site.context).is_empty()) continue;
    all.push_back(is_grid(nest_.loop_of(child).tag)
                      ? launch(child, true)
                      : serial(child, site, LoopKind::Serial, Runner::Host));
  }
  all.push_back(launch(waiting, false));
  return block(all);
}

Writer::Band Writer::band(Span span, const Site& site, const std::function<bool(Tag)>& joins,
                          bool wants_boxes) {
  Band made{.body = span, .inside = site};
  for (;;) {
    const Bounds& range =
        made.ranges.emplace_back(range_of(made.body, made.vars, site.context, wants_boxes));
    made.vars.push_back(nest_.loop_of(made.body).var);
    made.needed = both(made.needed, range.needed);
    made.inside.context = made.inside.context & range.implied;
    made.inside.concurrent.push_back(made.body.depth - 1);
    const std::vector<Span> next = nest_.children(made.body);
    if (next.size() > 1 || next[0].depth == made.body.depth || storage_.is_a_home(made.body) ||
        !joins(nest_.loop_of(next[0]).tag) || nest_.loop_of(next[0]).bound)
      return made;
    made.body = next[0];
  }
}

/// Turns the last loop of a grid into one over blocks, whose threads take an iteration each.
Stmt Writer::spread(Band& grid, const Stmt& body) {
  const Var var = grid.vars.back();
  const Bounds range = grid.ranges.back();
  const Var lane(var.name());
  grid.vars.back() = Var(var.name(), var.type());
  grid.ranges.back().first = constant(var.type(), 0);
  grid.ranges.back().count = ceil_div(range.count, kSpread);
  const Expr trip = grid.vars.back() * kSpread + cast(var.dtype(), lane);
  threads_ = kSpread;
  return {body.loc(), Parallel{{lane},
                               {i32(kSpread)},
                               when(lt(trip, range.count),
                                    block({{body.loc(), Let{var, range.first + trip}}, body}))}};
}

Stmt Writer::kernel(Span span, const Site& site, bool has_grid) {
  if (span.first == span.last) return {};
  const SourceLoc& loc = nest_.statements[span.first].loc;
  Band grid = has_grid ? band(span, site, is_grid, false) : Band{.body = span, .inside = site};
  const bool has_products =
      has_loop(span, [](const Loop& loop) { return loop.tag == Tag::Matrix; });
  const bool has_threads =
      has_products || has_loop(span, [](const Loop& loop) { return loop.tag == Tag::Threads; });
  grid.inside.runner = on_gpu_ && !has_threads ? Runner::Thread : Runner::Block;
  storage_.keep_tests(has_products);
  // Lowering tells a GEMM's full tiles from the others itself, and a second copy of the store
  // would keep both from TMA.
  grid.inside.is_separated |= on_gpu_ && has_products;
  threads_ = 1;
  threads_for_products_ = 0;
  tiles_.clear();
  Stmt work = has_grid ? body(grid.body, grid.inside) : parts(span, grid.inside);
  if (!work) return {};
  if (has_grid && grid.inside.runner == Runner::Thread &&
      nest_.loop_of(grid.body).tag == Tag::Parallel)
    work = spread(grid, work);

  // The loops beyond the second from the inside share the third axis.
  Kernel made{
      {},
      {},
      Var("thread"),
      on_gpu_ ? static_cast<int>(threads_for_products_ > 0 ? threads_for_products_ : threads_) : 1,
      {}};
  std::vector<Stmt> indices = tiles_;
  Expr rest;
  for (size_t i = grid.vars.size(); i-- > 0;) {
    const Var& var = grid.vars[i];
    const Expr count = cast(DType::I32, max(grid.ranges[i].count, 0));
    if (made.blocks.size() < 3) {
      rest = made.blocks.emplace_back(var.name());
      made.grid.push_back(i32(1));
    }
    made.grid.back() = made.grid.back() * count;
    const bool is_shared = made.blocks.size() == 3 && i > 0;
    indices.emplace_back(
        loc, Let{var, grid.ranges[i].first + cast(var.dtype(), is_shared ? rest % count : rest)});
    if (is_shared) rest = rest / count;
  }
  if (!has_grid) {
    made.blocks = {Var("block")};
    made.grid = {i32(1)};
  }
  made.body = block({block(indices), on_gpu_ ? work : hoist_reads(work)});
  return when(grid.needed, {loc, made});
}

bool Writer::is_carried(size_t at, size_t from, size_t to) const {
  for (size_t depth = from; depth < to; ++depth) {
    if (carries_terms(nest_, at, depth)) return true;
  }
  return false;
}

/// Whether all of a statement's terms in a loop go to one element, which nothing else there uses.
bool Writer::can_sum_apart(size_t at, Span span) const {
  const Statement& s = nest_.statements[at];
  const auto moves = [&](const Var& var) { return uses(s.element(), var); };
  const auto touches = [&](const Statement& other) {
    return &other != &s && !accesses_of(other, s.target).empty();
  };
  return accesses_of(s)[0].is_affine() && std::ranges::none_of(s.vars(span.depth - 1), moves) &&
         std::ranges::none_of(nest_[span], touches) && !partial_sums_.contains(at);
}

/// A Parallel loop. A sum over it is kept in a fragment, which its threads or lanes reduce.
Stmt Writer::together(const Band& band, Span span, const Site& site) {
  const SourceLoc& loc = nest_.statements[span.first].loc;
  std::vector<Stmt> before, after, indices;
  for (size_t at = span.first; at < span.last; ++at) {
    const Statement& s = nest_.statements[at];
    if (!is_carried(at, span.depth - 1, band.body.depth) || !can_sum_apart(at, span)) continue;
    const DType widest =
        bits(s.value.dtype()) > bits(s.target->dtype) ? s.value.dtype() : s.target->dtype;
    const DType type = is_narrow_float(widest) ? DType::F32 : widest;
    const Buffer sum = partial_sums_[at] = Buffer(s.target->name, type, Scope::Fragment, {1});
    before.insert(before.end(), {{loc, Allocate{sum}},
                                 {loc, Fill{Region::whole(sum), identity_of(*s.reduction, type)}}});
    const Var total("total", type);
    after.emplace_back(loc, Let{total, load(sum, {i32(0)})});
    const Stmt once = by_one_thread(combine(at, total, site));
    after.push_back(
        when(s.domain.without(s.vars(span.depth - 1)).given(site.context).condition(), once));
  }

  Parallel loop;
  int64_t size = 1;
  for (size_t i = 0; i < band.vars.size(); ++i) {
    const Bounds& range = band.ranges[i];
    const Var first("first", range.first.type()), count("count");
    before.insert(before.end(), {{loc, Let{first, range.first}},
                                 {loc, Let{count, cast(DType::I32, max(range.count, 0))}}});
    indices.emplace_back(
        loc, Let{band.vars[i],
                 first + cast(first.dtype(), loop.vars.emplace_back(band.vars[i].name()))});
    loop.extents.push_back(as_int(range.count) ? cast(DType::I32, range.count) : Expr(count));
    size = std::min(size * as_int(range.count).value_or(kSpread), kMostThreads);
  }
  threads_ = std::max(threads_, round_up(size, kWarp));
  Site inside = band.inside;
  inside.runner = Runner::Thread;
  const Stmt work = body(band.body, inside);
  partial_sums_.clear();
  if (!work) return {};
  loop.body = block({block(indices), work});
  return when(band.needed, block({block(before), {loc, loop}, block(after)}));
}

Stmt Writer::vector(Span span, const Site& site) {
  bool has_sums = false;
  for (size_t at = span.first; at < span.last; ++at) {
    if (!is_carried(at, span.depth - 1, span.depth)) continue;
    if (!can_sum_apart(at, span)) return serial(span, site, LoopKind::Serial, site.runner);
    has_sums = true;
  }
  if (has_sums)
    return together(band(
                        span, site, [](Tag) { return false; }, false),
                    span, site);
  return serial(span, site, LoopKind::Vectorized, Runner::Thread);
}

Stmt Writer::products(Span span, const Site& site) {
  constexpr int64_t kWarpgroup = 128, kRowsOfOne = 64, kSumsOfOne = kRowsOfOne * 128;
  const Statement& s = nest_.statements[span.first];
  ProductWriter writer(s, site.context, storage_);
  const bool is_large = writer.sums() > kSumsOfOne || bytes(s.value.dtype()) == 8;
  const int64_t of_large = writer.rows() == 3 * kRowsOfOne ? 3 : 2;
  threads_for_products_ = std::max(threads_for_products_, (is_large ? of_large : 1) * kWarpgroup);
  return writer.write([&](const Expr& term) { return combine(span.first, term, site); }, tiles_);
}

}  // namespace tw::loops
