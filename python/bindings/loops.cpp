/// Schedules of loop nests, and algorithms.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "driver/machine.h"
#include "loops/algorithm.h"
#include "loops/automatic/automatic.h"
#include "loops/generate/generate.h"
#include "loops/nest/extract.h"

namespace tw::python {
namespace {

using loops::Algorithm;
using loops::Schedule;
using Text = const std::string&;
using Exprs = std::vector<Expr>;

void translate_refusal(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const loops::IllegalSchedule& error) {
    const loops::Witness& w = error.witness;
    const auto instance = [](const loops::Witness::Instance& at) {
      return nb::make_tuple(at.statement, at.iteration, at.writes, text(at.loc.file()),
                            at.loc.line());
    };
    const std::string message =
        error.what() + (error.loc().known() ? cat(error.loc(), ": ").size() : 0);
    const nb::object value = nb::module_::import_("tilewright.loops._errors")
                                 .attr("refusal")(message, instance(w.source), instance(w.sink),
                                                  w.buffer, w.cell, w.sizes);
    PyErr_SetObject(value.type().ptr(), value.ptr());
  }
}

Algorithm::Domain domain(const Exprs& iterators, const std::optional<Expr>& where,
                         const std::optional<Expr>& shares) {
  return Algorithm::Domain::of(iterators, where.value_or(Expr()), shares.value_or(Expr()));
}

void bind_algorithm(nb::module_& module) {
  using Maybe = const std::optional<Expr>&;
  nb::class_<Algorithm>(module, "Algorithm")
      .def("__init__",
           [](Algorithm* self, Text name, Text file, int line) {
             new (self) Algorithm(name, {file, line});
           })
      .def("tensor",
           [](Algorithm& a, Text name, Text type, const Exprs& shape, bool is_input) {
             return a.tensor(name, parse_dtype(type).value(), shape, is_input);
           })
      .def("scalar",
           [](Algorithm& a, Text name, Text type) -> Expr {
             return a.scalar(name, parse_dtype(type).value());
           })
      .def("temporary",
           [](Algorithm& a, Text name, Text type, const Exprs& shape) {
             return a.temporary(name, parse_dtype(type).value(), shape);
           })
      .def("iterator",
           [](Algorithm& a, Text name, const Expr& first, const Expr& last) -> Expr {
             return a.iterator(name, first, last);
           })
      .def("update",
           [](Algorithm& a, Text name, const Exprs& iterators, Maybe where, Maybe shares,
              const Expr& element, const Expr& value, Text file, int line) {
             a.update(name, domain(iterators, where, shares), element, value, {file, line});
           })
      .def("computation",
           [](Algorithm& a, Text name, const Exprs& iterators, Maybe where, Maybe shares,
              const Expr& value, Text file, int line) {
             return a.computation(name, domain(iterators, where, shares), value, {file, line});
           })
      .def("schedule", [](const Algorithm& a) { return Schedule(a.nest()); });
}

}  // namespace

void bind_loops(nb::module_& parent) {
  nb::module_ module = parent.def_submodule("loops");
  nb::register_exception_translator(translate_refusal);
  module.def("is_for_gpu", [](Text target) { return Machine::parse(target).kind != Machine::Cpu; });
  nb::class_<Schedule>(module, "Schedule")
      .def("__init__",
           [](Schedule* self, const Function& f) { new (self) Schedule(loops::extract(f)); })
      .def("copy", [](const Schedule& s) { return s; })
      .def("__str__", [](const Schedule& s) { return text(s.nest()); })
      .def_prop_ro("commands", &Schedule::commands)
      .def("generate",
           [](const Schedule& s, bool for_gpu) { return loops::generate(s.nest(), for_gpu); })
      .def("auto",
           [](Schedule& s, bool for_gpu, bool reorders_sums, const std::vector<int>& taken) {
             loops::Choices choices{taken};
             loops::schedule_automatically(s, for_gpu, reorders_sums, choices);
             return choices.offered;
           })
      .def("split", &Schedule::split)
      .def("tile", &Schedule::tile)
      .def("interchange", &Schedule::interchange)
      .def("reorder", &Schedule::reorder)
      .def("shift", &Schedule::shift)
      .def("reverse", &Schedule::reverse)
      .def("skew", &Schedule::skew)
      .def("order", &Schedule::order)
      .def("fuse", &Schedule::fuse)
      .def("distribute", &Schedule::distribute)
      .def("distribute_over_ranks", &Schedule::distribute_over_ranks)
      .def("arrange", &Schedule::arrange)
      .def("reduction", &Schedule::reduction)
      .def("parallelize", &Schedule::parallelize)
      .def("vectorize", &Schedule::vectorize)
      .def("unroll", &Schedule::unroll)
      .def("gpu_blocks", &Schedule::gpu_blocks)
      .def("gpu_threads", &Schedule::gpu_threads)
      .def("tensorize", &Schedule::tensorize)
      .def("compute_at", &Schedule::compute_at)
      .def("inline", &Schedule::inline_)
      .def("store", &Schedule::store)
      .def("fold", &Schedule::fold)
      .def("cache", &Schedule::cache)
      .def("skew_to_tile", &Schedule::skew_to_tile)
      .def("skew_to_parallelize", &Schedule::skew_to_parallelize)
      .def("shift_to_fuse", &Schedule::shift_to_fuse)
      .def("stop_checking", &Schedule::stop_checking);
  bind_algorithm(module);
}

}  // namespace tw::python
