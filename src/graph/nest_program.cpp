/// A block sweeps through its columns once for each level of folds, and stores each value in the
/// first sweep that can compute it.

#include "graph/nest_program.h"

#include <algorithm>

#include "api/bridge.h"
#include "graph/expressions.h"

namespace tilewright::graph {
namespace {

bool varies_by_column(const Term& term) { return (term->axes & ~kKeptAxes) != 0; }

/// Indices from data may repeat, and then any of the values may stay.
bool may_collide(const Store& store) {
  return std::ranges::any_of(terms_in({store.offset}, Kind::Clamp),
                             [](const Term& index) { return index->axes != 0; });
}

/// One pass through the columns.
struct Pass {
  Terms folds{};
  std::vector<Store> stores{};
  Terms terms{};  ///< All that it computes.
  Terms taken{};  ///< What earlier passes hold for it.
  Terms held{};   ///< What it holds for later ones.

  Terms roots() const {
    Terms all = Nest{{}, {}, stores}.terms();
    for (const Term& fold : folds) all.push_back(fold[0]);
    return all;
  }
};

/// The last is for the stores that have no columns, and may be empty.
std::vector<Pass> passes_of(const Nest& nest, const NestTiling& tiling) {
  std::vector<Pass> passes;
  const auto at = [&](size_t level) -> Pass& {
    passes.resize(std::max(passes.size(), level + 1));
    return passes[level];
  };
  Pass of_rows;
  for (const Term& fold : terms_in(nest.terms(), Kind::Fold))
    at(fold->folds - 1).folds.push_back(fold);
  for (const Store& store : nest.stores) {
    const bool has_columns = nest.reduced.empty() || varies_by_column(store.offset);
    (has_columns ? at(store.value->folds) : of_rows).stores.push_back(store);
  }
  passes.push_back(of_rows);

  // A CPU's cache serves a load as well as it would a copy.
  const auto can_hold = [&](const Term& term) {
    const bool is_load = (term.is(Kind::Cast) ? term[0] : term).is(Kind::Load);
    return tiling.holds && term->kind >= Kind::Load && varies_by_column(term) &&
           (tiling.is_gpu || !is_load);
  };
  TermMap<Pass*> makers;
  for (Pass& pass : passes) {
    const auto is_new = [&](const Term& term) { return !makers.contains(term); };
    const auto enters = [&](const Term& term) { return !term.is(Kind::Fold) && is_new(term); };
    for (const Term& term : terms_in(pass.roots(), enters)) {
      (is_new(term) ? pass.terms : pass.taken).push_back(term);
      if (!is_new(term) && std::ranges::count(makers[term]->held, term) == 0)
        makers[term]->held.push_back(term);
    }
    for (const Term& term : pass.terms) {
      if (can_hold(term)) makers[term] = &pass;
    }
  }
  return passes;
}

class NestWriter {
 public:
  NestWriter(const NestProgram& program, tw::DType index)
      : program_(program),
        nest_(program.nest),
        tiling_(program.tiling),
        b_(nest_.stores[0].mode == Store::Fail ? "check" : program.name, {}),
        outside_(&b_, index, {}) {
    for (const Term& symbol : program.symbols)
      outside_.set(symbol, symbols_.emplace_back(b_.scalar("size", index)));
    for (const auto& [dtype, span] : program.tensors) {
      const tw::Expr length =
          span.is(Kind::Constant) ? outside_.index(span) : tw::Var("span", index);
      tw::BufferInfo info{"x", dtype, tw::Scope::Global, {length}};
      info.unguarded = program.has_guards;
      tensors_.push_back(b_.tensor(info));
    }
  }

  tw::Function write() {
    const tw::Expr rows = outside_.index(tiling_.rows.steps());
    const Term columns = nest_.reduced.empty() ? tiling_.columns.steps() : 1;
    const std::vector<tw::Var> block = b_.begin_kernel(
        {"column", "row"}, {outside_.index(columns), ceil_div(rows, tiling_.repeats)},
        tiling_.threads);
    const tw::Expr first = outside_.index(block[1]) * tiling_.repeats;
    loop(tiling_.repeats == 1 ? tw::i32(1) : min(rows - first, tiling_.repeats),
         [&](const tw::Expr& i) { write_rows(first + i, outside_.index(block[0])); });
    b_.end();
    std::vector<tw::Parameter> parameters(tensors_.begin(), tensors_.end());
    parameters.insert(parameters.end(), symbols_.begin(), symbols_.end());
    return b_.finish(parameters);
  }

 private:
  /// One step of a walk.
  struct Tile {
    const Walk& walk;
    tw::Expr step, first, lanes;
  };

  /// Where a lane stands in a tile of both walks.
  struct Point {
    tw::Expr row, has_row = tw::boolean(true), has_column = tw::boolean(true);
  };

  template <class Body>
  void loop(const tw::Expr& count, Body body) {
    if (is_int(count, 1)) return body(outside_.index(Term(0)));
    body(outside_.index(b_.begin_for("step", tw::i32(0), count, tw::i32(1))));
    b_.end();
  }

  template <class Body>
  void when(const tw::Expr& condition, Body body) {
    if (is_int(condition, 1)) return body();
    b_.begin_if(condition), body(), b_.end();
  }

  template <class T>
  std::vector<T> in_tile_order(const T& row, const T& column) const {
    return tiling_.is_across ? std::vector{column, row} : std::vector{row, column};
  }

  std::vector<tw::Expr> tile_shape() const {
    return tw::i32s(in_tile_order<int64_t>(tiling_.rows.tile, tiling_.columns.tile));
  }

  void set_digits(Expressions& e, const Terms& axes, tw::Expr number) {
    for (size_t i = axes.size(); i-- > 0; number = number / e.divisor(axes[i][0])) {
      const tw::Expr digit = i == 0 ? number : number % e.divisor(axes[i][0]);
      // A GPU's vectors are found in whole offsets. A C compiler needs divisions out of its loops.
      e.set(axes[i], tiling_.is_gpu ? digit : b_.bind("digit", digit));
    }
  }

  /// Sets the axes that all its lanes share. A CPU's loops stop at the edge.
  Tile enter(Expressions& e, const Walk& walk, const tw::Expr& step) {
    const tw::Expr chunks = e.divisor(walk.chunks());
    set_digits(e, walk.outer, step / chunks);
    const tw::Expr first =
        (walk.outer.empty() && !is_int(chunks, 1) ? step : step % chunks) * walk.tile;
    if (walk.tile == 1) set_digits(e, walk.inner, first);
    const bool is_cut = !tiling_.is_gpu && !exact_quotient(walk.length(), walk.tile);
    return {walk, step, first,
            is_cut ? cast(tw::DType::I32, min(e.index(walk.length()) - first, walk.tile))
                   : tw::i32(walk.tile)};
  }

  /// Sets the other axes, and tells whether the lane has a point.
  tw::Expr enter(Expressions& e, const Tile& tile, const tw::Expr& lane) {
    if (tile.walk.tile == 1) return tw::boolean(true);
    const tw::Expr index = tile.first + e.index(lane);
    set_digits(e, tile.walk.inner, index);
    const bool overhangs = tiling_.is_gpu && !exact_quotient(tile.walk.length(), tile.walk.tile);
    return overhangs ? lt(index, e.index(tile.walk.length())) : tw::boolean(true);
  }

  static AxisSet shared_axes(const Walk& walk) {
    return sum_of(walk.outer)->axes | (walk.tile == 1 ? sum_of(walk.inner)->axes : 0);
  }

  Expressions::Leaf leaves_at(const Point& point) const {
    return [this, point](const Term& term, Expressions& e) {
      if (term.is(Kind::Fold)) return tw::load(totals_.at(term), {point.row});
      tw::ensure(term.is(Kind::Load), "a formula has an axis or a size that its nest lacks");
      const tw::Expr element = tw::load(tensors_.at(term->number), {e.index(term[0])});
      const tw::Expr is_needed = term->operands.size() > 1 ? e(term[1]) : tw::boolean(true);
      const AxisSet columns = sum_of(tiling_.columns.inner)->axes;
      const bool has_columns = columns == 0 || (term->axes & columns) != 0;
      const tw::Expr is_inside =
          has_columns ? both(point.has_row, point.has_column) : point.has_row;
      return tw::select(both(is_inside, is_needed), element, tw::constant(term->dtype, 0));
    };
  }

  /// A C compiler cannot tell that a loop's stores leave alone what all its lanes load.
  void hoist(Expressions& e, const Pass& pass, AxisSet known) const {
    if (tiling_.is_gpu) return;
    for (const Term& term : pass.terms) {
      const bool has_totals = term->folds == 0 || tiling_.rows.tile == 1;
      if ((term->axes & ~known) == 0 && has_totals) e(term);
    }
  }

  void write_rows(const tw::Expr& step, const tw::Expr& column_of_block) {
    Expressions e = outside_.with(leaves_at({tw::i32(0)}));
    const Tile rows = enter(e, tiling_.rows, step);
    std::vector<Pass> passes = passes_of(nest_, tiling_);
    const Pass of_rows = passes.back();
    passes.pop_back();
    for (const Pass& pass : passes) {
      hoist(e, pass, shared_axes(tiling_.rows));
      allocate_for(pass);
      const auto sweep = [&](const tw::Expr& column) { write_tile(e, pass, rows, column); };
      nest_.reduced.empty() ? sweep(column_of_block)
                            : loop(e.index(tiling_.columns.steps()), sweep);
      for (const Term& fold : pass.folds) total_up(fold);
    }
    if (of_rows.stores.empty()) return;
    const tw::Expr row = b_.begin_parallel({"i"}, {rows.lanes})[0];
    const tw::Expr is_inside = enter(e, rows, row);
    write_stores(e.with(leaves_at({row, is_inside})), of_rows.stores, is_inside);
    b_.end();
  }

  /// Whether each lane has just one term of a fold.
  bool has_one_step() const {
    return tiling_.columns.steps() == 1 &&
           (tiling_.is_gpu || tiling_.columns.length() == tiling_.columns.tile);
  }

  void allocate_for(const Pass& pass) {
    for (const Term& fold : pass.folds) {
      // A CPU totals whole vectors soonest.
      std::vector<tw::Expr> shape = tile_shape();
      if (!tiling_.is_gpu && !tiling_.is_across) shape[1] = ceil_div(shape[1], 16) * 16;
      const tw::Buffer lanes = b_.allocate("lanes", fold->dtype, tw::Scope::Fragment, shape);
      lanes_[fold] = lanes;
      if (has_one_step() && tiling_.is_gpu) continue;
      b_.fill(tw::View::whole(lanes),
              identity_of(static_cast<tw::BinaryOp>(fold->number), fold->dtype));
    }
    for (const Term& term : pass.held) {
      std::vector<tw::Expr> shape = tile_shape();
      if (!tiling_.is_gpu) shape.insert(shape.begin(), tw::i32(tiling_.columns.steps()->number));
      held_[term] = b_.allocate("held", term->dtype, tw::Scope::Fragment, shape);
    }
  }

  void write_tile(Expressions e, const Pass& pass, const Tile& rows, const tw::Expr& step) {
    const Tile columns = enter(e, tiling_.columns, step);
    hoist(e, pass, shared_axes(tiling_.rows) | shared_axes(tiling_.columns));
    if (tiling_.runs.empty()) return write_lanes(e, pass, rows, columns, 0);
    for (const Run& run : tiling_.runs) {
      for (const auto& [test, holds] : run.tests) e.set(test, tw::boolean(holds));
      const Tile part{columns.walk, columns.step, columns.first, tw::i32(run.end - run.first)};
      write_lanes(e, pass, rows, part, run.first);
    }
  }

  void write_lanes(Expressions e, const Pass& pass, const Tile& rows, const Tile& columns,
                   int skipped) {
    const std::vector<tw::Var> lane =
        b_.begin_parallel({"i", "j"}, in_tile_order(rows.lanes, columns.lanes));
    const std::vector<tw::Expr> at{lane[0], lane[1] + skipped}, own = in_tile_order(at[0], at[1]);
    const tw::Expr has_row = enter(e, rows, own[0]), has_column = enter(e, columns, own[1]);
    const tw::Expr is_inside = both(has_row, has_column);
    e = e.with(leaves_at({own[0], has_row, has_column}));

    std::vector<tw::Expr> in_held = at;
    if (!tiling_.is_gpu) in_held.insert(in_held.begin(), cast(tw::DType::I32, columns.step));
    for (const Term& term : pass.taken)
      e.set(term, b_.bind("held", tw::load(held_.at(term), in_held)));
    for (const Term& term : pass.held) b_.store(held_.at(term), in_held, e(term));
    for (const Term& fold : pass.folds) {
      const auto op = static_cast<tw::BinaryOp>(fold->number);
      const tw::Buffer& lanes = lanes_.at(fold);
      const tw::Expr part =
          b_.bind("part", tw::select(has_column, e(fold[0]), identity_of(op, fold->dtype)));
      b_.store(lanes, at,
               has_one_step() ? part : combined(op, b_.bind("so_far", tw::load(lanes, at)), part));
    }
    write_stores(e, pass.stores, is_inside);
    b_.end();
  }

  /// All is loaded before anything is stored, so a nest may work in place.
  void write_stores(Expressions e, const std::vector<Store>& stores, const tw::Expr& is_inside) {
    std::vector<std::array<tw::Expr, 3>> parts;
    for (const Store& store : stores) {
      const tw::DType dtype =
          store.mode == Store::Fail ? tw::DType::Bool : tensors_[store.buffer]->dtype;
      parts.push_back({e.index(store.offset), e.stored(dtype, store.value), e(store.condition)});
    }
    for (size_t i = 0; i < stores.size(); ++i) {
      const tw::Expr &offset = parts[i][0], &value = parts[i][1];
      when(both(is_inside, parts[i][2]), [&] {
        if (stores[i].mode == Store::Fail)
          return when(negation(value), [&] { b_.report(program_.name); });
        const tw::Buffer& tensor = tensors_[stores[i].buffer];
        if (stores[i].mode == Store::Add)
          return void(b_.atomic(b_.view(tensor, {{offset}}), value, {}));
        const bool has_atomics = tiling_.is_gpu && bytes(tensor->dtype) > 1;
        if (!has_atomics || !may_collide(stores[i])) return b_.store(tensor, {offset}, value);
        b_.atomic(b_.view(tensor, {{offset}}), value, {.kind = tw::UpdateKind::Replace});
      });
    }
  }

  void total_up(const Term& fold) {
    const auto op = static_cast<tw::BinaryOp>(fold->number);
    totals_[fold] =
        b_.allocate("total", fold->dtype, tw::Scope::Fragment, {tw::i32(tiling_.rows.tile)});
    b_.reduce(tw::View::whole(lanes_.at(fold)), tw::View::whole(totals_[fold]),
              tiling_.is_across ? 0 : 1, {.op = op, .propagates_nan = op != tw::BinaryOp::Add});
  }

  const NestProgram& program_;
  const Nest& nest_;
  const NestTiling& tiling_;
  tw::Builder b_;
  Expressions outside_;
  std::vector<tw::Var> symbols_;
  std::vector<tw::Buffer> tensors_;
  TermMap<tw::Buffer> lanes_, totals_, held_;
};

}  // namespace

Function NestProgram::write(tw::DType index) const {
  return Bridge::make<Function>(NestWriter(*this, index).write());
}

}  // namespace tilewright::graph
