/// Graphs, as the back end of torch.compile builds and runs them.

#include <nanobind/operators.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "graph/library.h"
#include "graph/program.h"
#include "kernel.h"
#include "names.h"

namespace tw::python {
namespace {

namespace graph = tilewright::graph;
using graph::Graph;
using graph::NodeId;
using graph::Term;
using graph::Terms;

/// A graph, with its plan for each processor that it has run on.
struct GraphRunner {
  Graph graph;
  nb::object anchor;    ///< A tensor on its device.
  nb::object allocate;  ///< Makes a tensor of a shape, strides and a dtype.
  nb::tuple dtypes;     ///< Of the outputs, as `allocate` takes them.
  std::map<const tilewright::ops::Processor*, std::shared_ptr<graph::Program>> programs{};
  const graph::Program* latest = nullptr;
};

class GraphCall final : public CallFromPython<graph::Host> {
 public:
  GraphCall(GraphRunner& runner, nb::list inputs) : runner_(runner), inputs_(std::move(inputs)) {
    for (size_t i = 0; i < runner.dtypes.size(); ++i) outputs_.append(nb::none());
  }

  nb::list run(const graph::Sizes& sizes) {
    const Device device = read(runner_.anchor).device;
    const auto& processor = tilewright::ops::processor_for(*this, device);
    std::shared_ptr<graph::Program>& program = runner_.programs[&processor];
    if (!program) program = std::make_shared<graph::Program>(as_given(sizes), processor);
    runner_.latest = program.get();
    program->run(*this, device, sizes);
    return outputs_;
  }

  /// An operator's strides are not always those that were predicted for it.
  Tensor input(size_t number, const Tensor& like) override {
    const nb::object given = inputs_[number];
    const Tensor tensor = read(given);
    const auto shape = tilewright::ops::shape_of(tensor);
    if (tensor.dtype != like.dtype || tensor.device != like.device ||
        shape != tilewright::ops::shape_of(like)) {
      throw std::invalid_argument(cat("a graph that was traced for ", like.dtype, " of shape ",
                                      tilewright::ops::shown(tilewright::ops::shape_of(like)),
                                      " on ", like.device, " is given ", tensor.dtype, " of shape ",
                                      tilewright::ops::shown(shape), " on ", tensor.device));
    }
    for (int axis = 0; axis < like.rank; ++axis) {
      if (tensor.strides[axis] == like.strides[axis] || !like.stride_matters(axis)) continue;
      inputs_[number] = make(like, given.attr("dtype")).attr("copy_")(given);
      return read(inputs_[number]);
    }
    return tensor;
  }

  Tensor output(size_t number, const Tensor& like) override {
    outputs_[number] = make(like, runner_.dtypes[number]);
    return read(outputs_[number]);
  }

  void release_input(size_t number) override { inputs_[number] = nb::none(); }

  void while_compiling(const std::function<void()>& work) override {
    const nb::gil_scoped_release unlocked;
    work();
  }

  Tensor allocate(DType /*dtype*/, const tilewright::ops::Shape& /*shape*/) override {
    throw InternalError("a graph has a result that is no output");
  }

  std::byte* borrow(int64_t bytes, Device /*device*/) override {
    if (const auto borrowed = reader_.borrow_bytes(bytes)) return borrowed->data;
    return read(kept_.emplace_back(reader_.allocate(DType::U8, {&bytes, 1}, true))).data;
  }

 private:
  /// The graph, for inputs that lie as these do. What a forward pass saves lies as suits that.
  Graph as_given(const graph::Sizes& sizes) {
    Graph graph = runner_.graph;
    for (size_t i = 0; i < graph.inputs.size(); ++i) {
      const Tensor given = read(inputs_[i]);
      const Terms& strides = graph[graph.inputs[i]].strides.value();
      if (given.rank != std::ssize(strides)) continue;
      std::vector<int> order;
      bool differs = false;
      for (int axis = 0; axis < given.rank; order.push_back(axis++))
        differs |=
            given.stride_matters(axis) && given.strides[axis] != evaluate(strides[axis], sizes);
      std::ranges::stable_sort(order, std::greater(),
                               [&](int axis) { return given.strides[axis]; });
      if (differs) graph.expect_order(i, order);
    }
    return graph;
  }

  Tensor read(nb::handle value) {
    Tensor tensor;
    reader_.read_memory({[] { return "a tensor of a graph "; }}, value, tensor);
    return tensor;
  }

  nb::object make(const Tensor& like, nb::handle dtype) const {
    const auto tuple = [&](const auto& numbers) {
      return nb::tuple(nb::cast(std::vector(numbers.begin(), numbers.begin() + like.rank)));
    };
    return runner_.allocate(tuple(like.shape), tuple(like.strides), dtype);
  }

  GraphRunner& runner_;
  nb::list inputs_, outputs_;
  std::vector<nb::object> kept_;
};

void bind_terms(nb::module_& module) {
  nb::class_<Term>(module, "Term")
      .def(nb::init_implicit<int64_t>())
      .def_prop_ro("dtype", [](const Term& self) { return to_string(self->dtype); })
      .def("__eq__", std::equal_to<Term>(), nb::is_operator())
      .def("__hash__", [](const Term& self) { return static_cast<int64_t>(self->hash >> 1); })
      .def("__add__", std::plus<Term>())
      .def("__sub__", std::minus<Term>())
      .def("__mul__", std::multiplies<Term>())
      .def("__floordiv__", std::divides<Term>())
      .def("__mod__", std::modulus<Term>())
      .def("__lt__", graph::is_less);
  module.def("axes", [](const Terms& shape) { return graph::axes_of(shape); });
  module.def("reduced_axes",
             [](const Terms& shape) { return graph::axes_of(shape, graph::kFirstReduced); });
  module.def("flatten", [](const Terms& indices, const Terms& shape) {
    return graph::offset_of(indices, graph::dense_strides(shape));
  });
  module.def("unflatten", graph::digits_of);
  module.def("product", graph::product_of);
  module.def("clamp", graph::clamp);
  module.def("position", graph::position);
  module.def("integer",
             [](const std::string& type, int64_t x) { return graph::number(dtype(type), x); });
  module.def("real", [](const std::string& type, double x) { return graph::real(dtype(type), x); });
  module.def("cast",
             [](const std::string& to, const Term& x) { return graph::cast(dtype(to), x); });
  module.def("ratio", graph::ratio);
  module.def("select", graph::select);
  module.def("unary", [](const std::string& op, const Term& x) {
    return graph::unary(named(op, UnaryOp::Erf), x);
  });
  module.def("binary", [](const std::string& op, const Term& a, const Term& b) {
    return graph::binary(binary_op(op), a, b);
  });
}

void bind_library(nb::module_& module, nb::class_<Graph>& graphs) {
  using Pair = std::array<int, 2>;
  using Id = std::optional<NodeId>;
  nb::class_<tilewright::ops::Sweep>(module, "Sweep").def(nb::init<Pair, Pair, Pair, int>());
  nb::class_<graph::Scores>(module, "Scores")
      .def(nb::init<bool, std::optional<double>, std::string, std::string, std::vector<NodeId>,
                    double, Id>(),
           nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
           nb::arg().none());
  graphs.def("matmul", graph::matmul)
      .def("conv2d", graph::conv2d)
      .def("conv2d_input_gradient", graph::conv2d_input_gradient)
      .def("conv2d_weight_gradient", graph::conv2d_weight_gradient)
      .def("attention", graph::attention)
      .def("attention_backward", graph::attention_backward);
}

}  // namespace

void bind_graph(nb::module_& parent) {
  nb::module_ module = parent.def_submodule("graph");
  bind_terms(module);
  nb::class_<Graph> graphs(module, "Graph");
  graphs.def(nb::init())
      .def_rw("label", &Graph::label)
      .def("add_symbol", &Graph::add_symbol, nb::arg(), nb::arg().none())
      .def("add_input",
           [](Graph& self, const std::string& type, const Terms& shape, const Terms& strides) {
             return self.add_input(dtype(type), shape, strides);
           })
      .def("define", [](Graph& self, const std::string& type, const Terms& shape,
                        const Term& formula) { return self.define(dtype(type), shape, formula); })
      .def("reduce",
           [](Graph& self, const Terms& shape, const Terms& reduced, const std::string& op,
              const Term& formula) { return self.reduce(shape, reduced, binary_op(op), formula); })
      .def("scatter",
           [](Graph& self, NodeId base, const Terms& domain, const Terms& indices,
              const Term& value, const Term& condition, bool adds) {
             return self.scatter(base, {domain, indices, value, condition, adds});
           })
      .def("check", &Graph::check)
      .def("read", &Graph::read)
      .def("keep",
           [](Graph& self, NodeId node, bool in_memory) {
             self.keep(node, in_memory ? graph::Node::Memory : graph::Node::Once);
           })
      .def("add_output", &Graph::add_output, nb::arg(), nb::arg().none())
      .def("overwrite", &Graph::overwrite);
  bind_library(module, graphs);

  nb::class_<GraphRunner>(module, "Runner")
      .def("__init__",
           [](GraphRunner* self, const Graph& graph, nb::object anchor, nb::object allocate,
              nb::tuple dtypes) {
             new (self)
                 GraphRunner{graph, std::move(anchor), std::move(allocate), std::move(dtypes)};
           })
      .def("__call__",
           [](GraphRunner& self, nb::list inputs, const graph::Sizes& sizes) {
             return GraphCall(self, std::move(inputs)).run(sizes);
           })
      .def("kernels", [](const GraphRunner& self) {
        std::vector<std::pair<std::string, double>> all;
        if (self.latest == nullptr) return all;
        for (const auto& [name, seconds] : self.latest->kernels()) all.emplace_back(name, seconds);
        return all;
      });
}

}  // namespace tw::python
