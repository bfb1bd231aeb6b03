#include "tilewright/layout.h"

#include "api/bridge.h"
#include "layout/algebra.h"
#include "layout/notation.h"

namespace tilewright::layout {

namespace core = tw::algebra;

struct Tiler::Impl {
  core::Tiler tiler;
};

namespace {

core::IntTree inner(const Tree& tree) {
  if (!tree.is_tuple()) return tree.value();
  std::vector<core::IntTree> members;
  for (const Tree& member : tree.members()) members.push_back(inner(member));
  return core::IntTree::tuple(members);
}

core::Layout inner(const Layout& a) {
  return core::make_layout(inner(a.shape()), inner(a.stride()));
}
const core::Tiler& inner(const Tiler& tiler) { return Bridge::impl(tiler).tiler; }
core::Swizzle inner(const Swizzle& s) { return {s.bits, s.base, s.shift}; }
core::SwizzledLayout inner(const SwizzledLayout& s) {
  return {inner(s.swizzle), s.offset, inner(s.layout)};
}

Tree outer(const core::IntTree& tree) {
  if (tree.leaf() != nullptr) return *tree.leaf();
  std::vector<Tree> members;
  for (const core::IntTree& member : tree.modes()) members.push_back(outer(member));
  return Tree(members);
}

Layout outer(const core::Layout& a) { return {outer(shape(a)), outer(stride(a))}; }

template <class F, class... Arguments>
Layout apply(F f, const Arguments&... arguments) {
  return guarded([&] { return outer(f(inner(arguments)...)); });
}

}  // namespace

Layout::Layout(const Tree& shape, const Tree& stride) : shape_(shape), stride_(stride) {
  guarded([&] { inner(*this); });
}

Layout Layout::dense(const Tree& shape) {
  return apply([](const core::IntTree& extents) { return core::make_layout(extents); }, shape);
}
Layout Layout::parse(std::string_view text) {
  return apply([&] { return core::parse_layout(text); });
}
int64_t Layout::size() const {
  return guarded([&] { return core::size(inner(*this)); });
}
int64_t Layout::cosize() const {
  return guarded([&] { return core::cosize(inner(*this)); });
}

Layout Layout::mode(size_t number) const {
  if (number >= rank()) throw ArgumentError(tw::cat(to_string(*this), " has no mode ", number));
  return outer(inner(*this).modes()[number]);
}

int64_t Layout::operator()(const Tree& coordinate) const {
  return guarded([&] { return evaluate(inner(*this), inner(coordinate)); });
}

std::pair<Layout, int64_t> Layout::slice(const Tree& coordinate) const {
  const auto open = [](int64_t i) { return i == kAll ? std::nullopt : std::optional(i); };
  return guarded([&] {
    const core::Slice result =
        core::slice(inner(*this), inner(coordinate).map<std::optional<int64_t>>(open));
    return std::pair(outer(result.layout), result.offset);
  });
}

Tiler::Tiler(const Layout& whole) : Tiler(Bridge::make<Tiler>(core::Tiler(inner(whole)))) {}

Tiler::Tiler(std::initializer_list<Tiler> members) {
  std::vector<core::Tiler> all;
  for (const Tiler& member : members) all.push_back(inner(member));
  *this = Bridge::make<Tiler>(core::Tiler::tuple(all));
}

Tiler Tiler::parse(std::string_view text) {
  return guarded([&] { return Bridge::make<Tiler>(core::parse_tiler(text)); });
}

int64_t Swizzle::operator()(int64_t offset) const {
  return guarded([&] { return inner(*this)(offset); });
}

SwizzledLayout SwizzledLayout::parse(std::string_view text) {
  return guarded([&] {
    const core::SwizzledLayout s = core::parse_swizzled_layout(text);
    const auto field = [](int64_t value) { return static_cast<int>(value); };
    return SwizzledLayout{
        {field(s.swizzle.bits()), field(s.swizzle.base()), field(s.swizzle.shift())},
        s.offset,
        outer(s.layout)};
  });
}

int64_t SwizzledLayout::operator()(const Tree& coordinate) const {
  return guarded([&] { return evaluate(inner(*this), inner(coordinate)); });
}

std::string to_string(const Layout& a) { return core::to_string(inner(a)); }
std::string to_string(const SwizzledLayout& a) {
  return guarded([&] { return core::to_string(inner(a)); });
}

Layout coalesce(const Layout& a) {
  return apply([](const core::Layout& x) { return core::coalesce(x); }, a);
}
Layout filter(const Layout& a) { return apply(core::filter, a); }
Layout right_inverse(const Layout& a) { return apply(core::right_inverse, a); }
Layout left_inverse(const Layout& a) { return apply(core::left_inverse, a); }
Layout coalesce(const Layout& a, const Tree& profile) {
  return apply([&](const core::Layout& x) { return core::coalesce(x, inner(profile)); }, a);
}
Layout complement(const Layout& a, int64_t extent) {
  return apply([&](const core::Layout& x) { return core::complement(x, extent); }, a);
}
Layout composition(const Layout& a, const Tiler& b) { return apply(core::composition, a, b); }
Layout logical_divide(const Layout& a, const Tiler& tile) {
  return apply(core::logical_divide, a, tile);
}
Layout zipped_divide(const Layout& a, const Tiler& tile) {
  return apply(core::zipped_divide, a, tile);
}
Layout tiled_divide(const Layout& a, const Tiler& tile) {
  return apply(core::tiled_divide, a, tile);
}
Layout flat_divide(const Layout& a, const Tiler& tile) { return apply(core::flat_divide, a, tile); }
Layout logical_product(const Layout& a, const Tiler& b) {
  return apply(core::logical_product, a, b);
}
Layout zipped_product(const Layout& a, const Tiler& b) { return apply(core::zipped_product, a, b); }
Layout tiled_product(const Layout& a, const Tiler& b) { return apply(core::tiled_product, a, b); }
Layout flat_product(const Layout& a, const Tiler& b) { return apply(core::flat_product, a, b); }
Layout blocked_product(const Layout& a, const Layout& b) {
  return apply(core::blocked_product, a, b);
}
Layout raked_product(const Layout& a, const Layout& b) { return apply(core::raked_product, a, b); }

}  // namespace tilewright::layout
