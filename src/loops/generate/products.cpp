/// A product of tiles computes every row and column over all depths, with zeros at the depths that
/// the loops do not have. Rows and columns that nobody looks at may hold anything. A tile whose
/// sums are of different lengths, as on a diagonal, is added up term by term instead, since a zero
/// in place of a missing term would turn an infinity into NaN.

#include "loops/generate/products.h"

#include <algorithm>

#include "analysis/linear.h"
#include "analysis/simplify.h"
#include "loops/nest/accesses.h"

namespace tw::loops {

ProductWriter::ProductWriter(const Statement& s, const Set& context, Storage& storage)
    : s_(s),
      storage_(storage),
      contraction_(Contraction::of(s, s.vars(s.loops.size() - 3))),
      context_(context) {
  const auto& [row, column, depth, products, sum_type] = contraction_;
  depths_ = s.domain.without({row, column});
  reached_ = depths_.without({depth});
  boxes_.emplace(depth, box_of(depth, depths_).value());
  boxes_.emplace(row, box_of(row, s.domain.without({column, depth})).value());
  boxes_.emplace(column, box_of(column, s.domain.without({row, depth})).value());
}

Expr ProductWriter::element(const Buffer& tile, const Vars& axes) const {
  return load(tile, {offset(axes[0]), offset(axes[1])});
}

Set ProductWriter::inside(const Vars& vars) const {
  Set all = context_ & reached_;
  for (const Var& var : vars) all = all & boxes_.at(var).implied;
  return all;
}

Stmt ProductWriter::for_all(const Vars& vars, const Stmt& body) const {
  Parallel loop;
  Substitution values;
  for (const Var& var : vars) {
    values[var] = boxes_.at(var).first + cast(var.dtype(), loop.vars.emplace_back(var.name()));
    loop.extents.push_back(i32(count(var)));
  }
  loop.body = substitute(body, values);
  return {s_.loc, loop};
}

Stmt ProductWriter::where(const Set& set, const Vars& vars, const Stmt& body) const {
  return {s_.loc, If{set.given(inside(vars)).condition(), body}};
}

/// A copy reads zeros outside its tensor, which is where the missing depths must be.
std::optional<Region> ProductWriter::box_in_tensor(const Expr& value, const Vars& axes) const {
  const auto* op = value.as<Load>();
  if (!op || !op->buffer.in(Scope::Global) || !std::ranges::all_of(op->indices, is_affine))
    return std::nullopt;
  Region region{op->buffer, op->indices, {}, {}};
  for (const Var& var : axes) {
    const auto moves = [&](const Expr& index) { return uses(index, var); };
    const auto index = std::ranges::find_if(region.origin, moves);
    if (std::ranges::count_if(region.origin, moves) != 1 || !without_unit_term(*index, var))
      return std::nullopt;
    *index = substitute(*index, {{var, boxes_.at(var).first}});
    region.shape.push_back(count(var));
    region.axes.push_back(static_cast<int>(index - region.origin.begin()));
  }
  const Set spare = (inside(axes) - depths_) & in_bounds(op->buffer, op->indices);
  return region.axes[0] < region.axes[1] && spare.is_empty() ? std::optional(region) : std::nullopt;
}

ProductWriter::Operand ProductWriter::operand(const Expr& factor, const Var& own,
                                              const Var& other) {
  const Expr value = storage_.placed(factor);
  const Var& depth = contraction_.depth;
  const auto is_deep = [&](const Expr& e) {
    return e.as<Load>() && uses(e, own) && uses(e.as<Load>()->indices.back(), depth);
  };
  const Vars axes = any_expr(value, is_deep) ? Vars{own, depth} : Vars{depth, own};
  const Buffer tile(own == contraction_.row ? "left" : "right", value.dtype(), Scope::Shared,
                    {count(axes[0]), count(axes[1])});
  if (const auto region = box_in_tensor(value, axes))
    return {tile, axes, {s_.loc, Copy{*region, Region::whole(tile)}}};
  const Expr is_used = s_.domain.without({other}).given(inside(axes)).condition();
  const Store store{
      tile, {offset(axes[0]), offset(axes[1])}, select(is_used, value, constant(value.type(), 0))};
  return {tile, axes, for_all(axes, {s_.loc, store})};
}

/// Whether the statement's own storage is just the tile of sums.
bool ProductWriter::can_add_in_place() {
  const Expr target = storage_.placed(s_.element());
  const Load& place = *target.as<Load>();
  const Vars axes{contraction_.row, contraction_.column};
  if (!place.buffer.in(Scope::Fragment) || place.buffer->dtype != contraction_.sum_type ||
      place.buffer.static_shape() != std::vector{count(axes[0]), count(axes[1])})
    return false;
  const Expr aligned = same_cell(place.indices, {offset(axes[0]), offset(axes[1])});
  return inside(axes).within(aligned);
}

Stmt ProductWriter::write(const Combine& combine, std::vector<Stmt>& allocations) {
  const Vars plane{contraction_.row, contraction_.column};
  const Var& depth = contraction_.depth;
  const DType type = contraction_.sum_type;
  const bool in_place = can_add_in_place();
  const Buffer sums =
      in_place ? storage_.placed(s_.element()).as<Load>()->buffer
               : Buffer("sums", type, Scope::Fragment, {count(plane[0]), count(plane[1])});
  const Storage::Home* home = storage_.home_of(s_.target);
  const Set seen = in_place ? home->footprint.substitute(as_cell(home->cell, s_.indices))
                            : s_.domain.without({depth});
  const Vars all{plane[0], plane[1], depth};
  const Set ragged = ((inside(all) & seen & depths_) - s_.domain).without(all);

  std::vector<Stmt> steps, products;
  if (!in_place) {
    allocations.emplace_back(s_.loc, Allocate{sums});
    steps.emplace_back(s_.loc, Fill{Region::whole(sums), constant(type, 0)});
  }
  Expr total = element(sums, plane);
  for (const Contraction::Product& product : contraction_.products) {
    const Operand a = operand(product.left, plane[0], plane[1]);
    const Operand b = operand(product.right, plane[1], plane[0]);
    allocations.insert(allocations.end(), {{s_.loc, Allocate{a.tile}}, {s_.loc, Allocate{b.tile}}});
    steps.insert(steps.end(), {a.fill, b.fill});
    products.emplace_back(s_.loc,
                          Gemm{Region::whole(a.tile), Region::whole(b.tile), Region::whole(sums),
                               a.axes[0] == depth, b.axes[1] == depth, boolean(false)});
    total = total + cast(type, element(a.tile, a.axes)) * cast(type, element(b.tile, b.axes));
  }

  if (ragged.is_empty()) {
    steps.push_back(block(products));
  } else {
    const Var step(depth.name(), depth.type());
    const Stmt add(s_.loc, Store{sums, {offset(plane[0]), offset(plane[1])}, total});
    const Stmt terms = substitute(for_all(plane, where(s_.domain, all, add)),
                                  {{depth, boxes_.at(depth).first + step}});
    steps.emplace_back(s_.loc,
                       If{ragged.given(inside({})).condition(),
                          {s_.loc, For{step, boxes_.at(depth).count, terms, LoopKind::Rolled}},
                          block(products)});
  }
  if (!in_place) steps.push_back(for_all(plane, where(seen, plane, combine(element(sums, plane)))));
  return {s_.loc, If{reached_.given(context_).condition(), block(steps)}};
}

}  // namespace tw::loops
