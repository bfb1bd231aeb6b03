#include "primitives/tiles/lines.h"

#include "support/integer.h"

namespace tw::primitives {
namespace {

Buffer stand_in(Script& s, const std::string& name, DType dtype,
                const std::vector<int64_t>& shape) {
  return s.builder.allocate({.name = name,
                             .dtype = dtype,
                             .scope = s.is_alone() ? Scope::Local : Scope::Shared,
                             .shape = i32s(shape),
                             .stands_in = !s.is_alone()});
}

}  // namespace

Script script_for(Builder& builder, std::string_view what, const std::vector<Views>& operands) {
  const View* deciding = nullptr;
  for (const Views& tile : operands) {
    for (const View& view : tile) {
      if (deciding == nullptr || view.buffer.in(Scope::Local)) deciding = &view;
    }
  }
  return Script(builder, deciding != nullptr && !builder.is_collective(what, {deciding}));
}

/// The operands of a fill are checked for that, and those of a Parallel are not. Nothing reads it.
void require_uniform(Script& s, const Tuple& values) {
  for (const Expr& value : values) {
    if (s.is_alone() || value.as<IntImm>() || value.as<FloatImm>()) continue;
    const Buffer witness = s.builder.allocate("uniform", value.dtype(), Scope::Fragment, {i32(1)});
    s.builder.fill(View::whole(witness), value);
  }
}

void require_indices(const View& indices, int64_t length) {
  const DType type = indices.buffer->dtype;
  if (is_integer(type) && wrap(type, length - 1) == length - 1) return;
  throw CompileError(SourceLoc(), "'", indices.buffer->name, "' holds ", type,
                     ", which cannot number ", length, " elements");
}

Lines::Lines(Script& s, std::string_view role, const Views& tile) : s_(s), role_(role) {
  if (tile.empty()) throw CompileError(SourceLoc(), role, " must have at least one tile");
  for (const View& given : tile) {
    require_uniform(s, given.origin);
    const View view = s.builder.snapshot("tile", given);
    Region region = s.builder.tile(view, role);
    if (parts_.empty()) shape_ = region.shape;
    if (region.shape != shape_) {
      throw CompileError(SourceLoc(), role, " has tiles of different shapes: (", join(shape_),
                         ") and (", join(region.shape), ")");
    }
    if (view.buffer.in(Scope::Fragment) && !s.is_alone()) {
      region = Region::whole(stand_in(s, view.buffer->name, view.buffer->dtype, shape_));
      copies_.emplace_back(view, View::whole(region.buffer));
    }
    parts_.push_back(region);
  }
}

Lines::Lines(Script& s, std::string_view role, const Views& tile, int axis) : Lines(s, role, tile) {
  axis_ = s.builder.checked_axis(axis, parts_.front());
}

Lines::Lines(Script& s, const std::string& name, const Types& types, int64_t count, int64_t length)
    : s_(s), role_(name), shape_{count, length}, axis_(1) {
  for (const DType type : types) parts_.push_back(Region::whole(stand_in(s, name, type, shape_)));
}

int64_t Lines::count() const { return product(shape_) / length(); }

Types Lines::types() const { return types_of(at(i32(0), i32(0))); }

std::vector<Expr> Lines::indices(const Region& region, const Expr& line, const Expr& i) const {
  std::vector<Expr> point(shape_.size());
  int64_t weight = 1;
  for (int axis = region.rank(); axis-- > 0;) {
    point[axis] = axis == axis_ ? i : line / weight % shape_[axis];
    if (axis != axis_) weight *= shape_[axis];
  }
  return region.at(point);
}

Tuple Lines::at(const Expr& line, const Expr& i) const {
  Tuple item;
  for (const Region& part : parts_) item.push_back(load(part.buffer, indices(part, line, i)));
  return item;
}

void Lines::put(const Expr& line, const Expr& i, const Tuple& item) const {
  const Tuple fixed = s_.let("item", item);
  for (size_t k = 0; k < parts_.size(); ++k)
    s_.builder.store(parts_[k].buffer, indices(parts_[k], line, i), fixed[k]);
}

const Lines& Lines::read() const {
  for (const auto& [fragment, copy] : copies_) s_.builder.copy(fragment, copy);
  return *this;
}

void Lines::commit() const {
  for (const auto& [fragment, copy] : copies_) s_.builder.copy(copy, fragment);
}

std::vector<int64_t> Lines::other_axes() const {
  std::vector<int64_t> extents = shape_;
  if (axis_ >= 0) extents[axis_] = 1;
  std::erase(extents, 1);
  return extents;
}

void Lines::mismatch(const Lines& source) const {
  throw CompileError(SourceLoc(), role_, ", '", parts_[0].buffer->name, "' (", join(shape_),
                     "), does not fit axis ", source.axis_, " of '", source.parts_[0].buffer->name,
                     "' (", join(source.shape_), ")");
}

void Lines::require_lines_of(const Lines& source) const {
  if (other_axes() != source.other_axes()) mismatch(source);
}

void Lines::require_shape_of(const Lines& source) const {
  if (shape_ != source.shape_) mismatch(source);
}

}  // namespace tw::primitives
