#include "lower/cpu/fills.h"

#include <algorithm>
#include <vector>

#include "ir/traverse.h"

namespace tw {

bool TileFill::is_whole() const { return equal(extents(), tile_->shape); }

std::optional<TileFill> TileFill::of(const Stmt& s) {
  const auto fill = of_corner(s);
  return fill && fill->is_whole() ? fill : std::nullopt;
}

std::optional<TileFill> TileFill::of_corner(const Stmt& s) {
  const auto* loop = s.as<Parallel>();
  if (!loop || loop->vars.size() != 2) return std::nullopt;
  const std::vector<Stmt> stmts = statements(loop->body);
  const auto* store = stmts.empty() ? nullptr : stmts.back().as<Store>();
  if (!store ||
      !std::all_of(stmts.begin(), stmts.end() - 1,
                   [](const Stmt& part) { return part.as<Let>(); }) ||
      !equal(store->indices, {loop->vars.begin(), loop->vars.end()}))
    return std::nullopt;
  return TileFill(*loop, store->buffer);
}

Expr TileFill::value_at(Code& code, const Expr& row, const Expr& column) const {
  std::vector<Stmt> stmts =
      statements(clone(substitute(loop_.body, {{loop_.vars[0], row}, {loop_.vars[1], column}})));
  code.add(block({stmts.begin(), stmts.end() - 1}));
  return stmts.back().as<Store>()->value;
}

}  // namespace tw
