/// The primitives that a kernel calls. Their functions are Python's, over lists of expressions.

#include <nanobind/stl/function.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "primitives/parts/order.h"
#include "primitives/parts/warp.h"
#include "primitives/tiles/tiles.h"

namespace tw::python {

void bind_tile_primitives(nb::module_& module) {
  using namespace primitives;
  using namespace nb::literals;
  module.def("reduce_tile", tiles::reduce);
  module.def("scan_tile",
             [](Builder& builder, const Views& source, const Views& result, int axis,
                const Combiner& op, const Tuple& initial, bool exclusive, bool reverse) {
               tiles::scan(builder, source, result, axis, {op, initial, exclusive, reverse});
             });
  module.def("find_extreme_in_tile", tiles::find_extreme);
  module.def("sort_tile", tiles::sort, "builder"_a, "keys"_a, "values"_a, "axis"_a, "less"_a.none(),
             "descending"_a);
  module.def("top_k_of_tile", tiles::top_k);
  module.def("histogram_of_tile", tiles::histogram);

  module.def("scan_warp", [](Builder& builder, const Tuple& item, const Combiner& op) {
    Script script(builder);
    const Types types = types_of(item);
    return cast(types, scan_warp(script, cast(widened(types), item), op));
  });
  module.def(
      "sort_warp",
      [](Builder& builder, const Tuple& item, size_t keys, const Less& less, bool descending) {
        Script script(builder);
        return sort_warp(script, item, order_by(keys, less, descending));
      },
      "builder"_a, "item"_a, "keys"_a, "less"_a.none(), "descending"_a);
}

}  // namespace tw::python
