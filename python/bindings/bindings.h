#pragma once

#include <nanobind/nanobind.h>

namespace tw {
class Stmt;
}

/// The parts of the private module `tilewright._native`. They convert and call, and decide nothing.
namespace tw::python {

namespace nb = nanobind;

void bind_builder(nb::module_& module);
void bind_tile_primitives(nb::module_& module);
void bind_primitives(nb::module_& module);
void bind_loops(nb::module_& module);
void bind_comm(nb::module_& module);
void bind_layout(nb::module_& module);
void bind_kernel(nb::module_& module);
void bind_record(nb::module_& module);
void bind_dispatcher(nb::module_& module);
void bind_host(nb::module_& module);
void bind_ops(nb::module_& parent);
void bind_graph(nb::module_& parent);
void bind_weights(nb::module_& module);
void bind_cost(nb::module_& module);
void bind_text_ir(nb::module_& module);
void bind_environment(nb::module_& module);

/// What tilewright.layout makes a Tile of.
nb::object describe_tile(const Stmt& allocation);

}  // namespace tw::python
