#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <iterator>

#include "bindings.h"
#include "cost/gemm_tilings.h"
#include "ops/planned_product.h"

namespace tw::python {
namespace {

using Shape = std::array<int64_t, 9>;
using Tiling = std::array<int, 9>;
using Gpu = std::pair<std::string, int>;  ///< An architecture, and the card's SMs.

GemmShape shape_of(const Shape& s) {
  return {s[0], s[1], s[2], s[3], s[4], {s[5], s[6] != 0}, {s[7], s[8] != 0}};
}
GemmTiling tiling_of(const Tiling& t) {
  return std::apply([](auto... sizes) { return GemmTiling{sizes...}; }, t);
}

GpuTarget target_of(const Gpu& gpu) {
  GpuTarget target = GpuTarget::named(gpu.first);
  target.typical_sms = gpu.second;
  return target;
}

nb::tuple as_tuple(const GemmTiling& t) {
  return nb::make_tuple(t.m, t.n, t.k, t.stages, t.threads, t.splits, t.cluster_m, t.cluster_n,
                        t.parts);
}

nb::list as_list(const GemmTilings& tilings) {
  nb::list result;
  for (const GemmTiling& tiling : tilings) result.append(as_tuple(tiling));
  return result;
}

nb::tuple best(const Shape& shape, const std::vector<Tiling>& tilings, const Gpu& gpu,
               const GemmCosts& costs) {
  GemmTilings candidates;
  std::ranges::transform(tilings, std::back_inserter(candidates), tiling_of);
  return as_tuple(best_gemm_tiling(shape_of(shape), candidates, target_of(gpu), costs));
}

}  // namespace

void bind_cost(nb::module_& module) {
  nb::class_<GemmCosts>(module, "GemmCosts")
      .def("__init__", [](GemmCosts* self) { new (self) GemmCosts(kFittedCosts); })
      .def_rw("launch", &GemmCosts::launch)
      .def_rw("fill", &GemmCosts::fill)
      .def_rw("handover", &GemmCosts::handover)
      .def_rw("cluster", &GemmCosts::cluster)
      .def_rw("in_step", &GemmCosts::in_step)
      .def_rw("pair_latency", &GemmCosts::pair_latency)
      .def_rw("split_k", &GemmCosts::split_k)
      .def_rw("exchange", &GemmCosts::exchange)
      .def_rw("split_l2", &GemmCosts::split_l2)
      .def_rw("add_up", &GemmCosts::add_up)
      .def_rw("part", &GemmCosts::part)
      .def_rw("partial", &GemmCosts::partial)
      .def_rw("store", &GemmCosts::store)
      .def_rw("ragged_line", &GemmCosts::ragged_line)
      .def_rw("ragged_row", &GemmCosts::ragged_row)
      .def_rw("turned_store", &GemmCosts::turned_store)
      .def_rw("shared", &GemmCosts::shared)
      .def_rw("turned_shared", &GemmCosts::turned_shared)
      .def_rw("mma", &GemmCosts::mma)
      .def_rw("power", &GemmCosts::power)
      .def_rw("turned_mma", &GemmCosts::turned_mma)
      .def_rw("iteration", &GemmCosts::iteration)
      .def_rw("latency", &GemmCosts::latency)
      .def_rw("memory", &GemmCosts::memory)
      .def_rw("written", &GemmCosts::written)
      .def_rw("l2_read", &GemmCosts::l2_read)
      .def_rw("l2_outside", &GemmCosts::l2_outside)
      .def_rw("straddle_32", &GemmCosts::straddle_32)
      .def_rw("straddle_16", &GemmCosts::straddle_16)
      .def_rw("l2_straddle", &GemmCosts::l2_straddle)
      .def_rw("norm", &GemmCosts::norm);
  module.def("gemm_time",
             [](const Shape& shape, const Tiling& tiling, const Gpu& gpu, const GemmCosts& costs) {
               return gemm_time(shape_of(shape), tiling_of(tiling), target_of(gpu), costs);
             });
  module.def("gemm_tilings", [](const Shape& sizes, const Gpu& gpu) {
    const GemmShape shape = shape_of(sizes);
    const GpuTarget target = target_of(gpu);
    return as_list(with_parts(gemm_tilings(shape, target), shape, target));
  });
  module.def(
      "overrule_gemm_tiling",
      [](const std::optional<Tiling>& tiling) {
        tilewright::ops::overruling_tiling =
            tiling ? std::optional(tiling_of(*tiling)) : std::nullopt;
      },
      nb::arg().none());
  module.def("scaled_gemm_tilings", [](bool block_scales, const std::string& arch) {
    return as_list(scaled_gemm_tilings(block_scales, GpuTarget::named(arch)));
  });
  module.def("best_gemm_tiling", best);
}

}  // namespace tw::python
