/// The layout algebra. A tree is an int or a tuple of trees, and a layout comes back as its shape
/// and stride.

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "ir/operators.h"
#include "ir/stmt.h"
#include "layout/algebra.h"
#include "layout/as_algebra.h"
#include "layout/notation.h"

namespace tw::python {
namespace {

using namespace algebra;

template <class Leaf, class F>
Tree<Leaf> tree_of(nb::handle given, F leaf) {
  if (!nb::isinstance<nb::tuple>(given)) return leaf(given);
  std::vector<Tree<Leaf>> members;
  for (const nb::handle member : given) members.push_back(tree_of<Leaf>(member, leaf));
  return Tree<Leaf>::tuple(members);
}

int64_t integer(nb::handle given) { return nb::cast<int64_t>(given); }
IntTree integers(nb::handle given) { return tree_of<int64_t>(given, integer); }
Layout layout_of(nb::handle given) {
  return make_layout(integers(given.attr("shape")), integers(given.attr("stride")));
}

template <class Leaf, class F>
nb::object object_of(const Tree<Leaf>& tree, F leaf) {
  if (tree.leaf() != nullptr) return leaf(*tree.leaf());
  nb::list members;
  for (const Tree<Leaf>& member : tree.modes()) members.append(object_of(member, leaf));
  return nb::tuple(members);
}

nb::object object_of(const IntTree& tree) {
  return object_of(tree, [](int64_t value) { return nb::int_(value); });
}

nb::object object_of(const Layout& a) {
  return nb::make_tuple(object_of(shape(a)), object_of(stride(a)));
}

nb::object object_of(const SwizzledLayout& s) {
  return nb::make_tuple(nb::make_tuple(s.swizzle.bits(), s.swizzle.base(), s.swizzle.shift()),
                        s.offset, object_of(s.layout));
}

void bind_algebra_operations(nb::module_& m) {
  for (const auto& [name, f] :
       std::initializer_list<std::pair<const char*, Layout (*)(const Layout&)>>{
           {"coalesce", coalesce},
           {"filter", filter},
           {"right_inverse", right_inverse},
           {"left_inverse", left_inverse}}) {
    m.def(name, [f = f](nb::handle a) { return object_of(f(layout_of(a))); });
  }
  for (const auto& [name, f] :
       {std::pair("blocked_product", &blocked_product), {"raked_product", &raked_product}})
    m.def(name,
          [f = f](nb::handle a, nb::handle b) { return object_of(f(layout_of(a), layout_of(b))); });
  for (const auto& [name, f] : {std::pair("composition", &composition),
                                {"logical_divide", &logical_divide},
                                {"zipped_divide", &zipped_divide},
                                {"tiled_divide", &tiled_divide},
                                {"flat_divide", &flat_divide},
                                {"logical_product", &logical_product},
                                {"zipped_product", &zipped_product},
                                {"tiled_product", &tiled_product},
                                {"flat_product", &flat_product}}) {
    m.def(
        name,
        [f = f](nb::handle a, nb::handle b) {
          const auto leaf = [](nb::handle tile) {
            return tile.is_none() ? std::nullopt : std::optional(layout_of(tile));
          };
          return object_of(f(layout_of(a), tree_of<std::optional<Layout>>(b, leaf)));
        },
        nb::arg(), nb::arg().none());
  }
  m.def("coalesce_by", [](nb::handle a, nb::handle profile) {
    return object_of(coalesce(layout_of(a), integers(profile)));
  });
  m.def("complement",
        [](nb::handle a, int64_t extent) { return object_of(complement(layout_of(a), extent)); });
}

}  // namespace

nb::object describe_tile(const Stmt& allocation) {
  const Buffer& tile = allocation.as<Allocate>()->buffer;
  std::vector<int64_t> shape, padded;
  for (int axis = 0; axis < tile.rank(); ++axis) {
    shape.push_back(*as_int(tile->shape[axis]));
    if (tile->fragment) padded.push_back(tile->fragment->padded_extent(axis));
  }
  const nb::object layout = tile->fragment
                                ? object_of(as_algebra(*tile->fragment))
                                : object_of(as_algebra(shape, tile->panels, bytes(tile->dtype)));
  return nb::make_tuple(tile->name, text(tile->dtype), bool(tile->fragment), shape, padded, layout,
                        text(allocation.loc().file()), allocation.loc().line());
}

void bind_layout(nb::module_& module) {
  nb::module_ m = module.def_submodule("layout");
  m.def(
      "make",
      [](nb::handle shape, nb::handle stride) {
        return object_of(stride.is_none() ? make_layout(integers(shape))
                                          : make_layout(integers(shape), integers(stride)));
      },
      nb::arg(), nb::arg().none());
  m.def("parse", [](const std::string& text) { return object_of(parse_layout(text)); });
  m.def("parse_swizzled",
        [](const std::string& text) { return object_of(parse_swizzled_layout(text)); });
  m.def("parse_tiler", [](const std::string& text) {
    return object_of(parse_tiler(text), [](const std::optional<Layout>& a) {
      return a ? nb::cast(to_string(*a)) : nb::none();
    });
  });
  m.def("show", [](nb::handle a) { return to_string(layout_of(a)); });
  m.def("size", [](nb::handle a) { return size(layout_of(a)); });
  m.def("cosize", [](nb::handle a) { return cosize(layout_of(a)); });
  m.def("evaluate",
        [](nb::handle a, nb::handle at) { return evaluate(layout_of(a), integers(at)); });
  m.def(
      "slice",
      [](nb::handle a, nb::handle at) {
        const auto leaf = [](nb::handle i) {
          return i.is_none() ? std::nullopt : std::optional(integer(i));
        };
        const Slice result = slice(layout_of(a), tree_of<std::optional<int64_t>>(at, leaf));
        return nb::make_tuple(object_of(result.layout), result.offset);
      },
      nb::arg(), nb::arg().none());
  m.def("swizzle", [](int64_t bits, int64_t base, int64_t shift, int64_t offset) {
    return Swizzle(bits, base, shift)(offset);
  });
  bind_algebra_operations(m);
}

}  // namespace tw::python
