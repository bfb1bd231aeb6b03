#include "builder/builder.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "builder/arithmetic.h"

namespace tw::python {
namespace {

using Exprs = std::vector<Expr>;
using Names = std::vector<std::string>;

/// Python names types, operators and scopes by their text.
template <class Enum>
Enum named(const std::string& name, Enum last) {
  for (int i = 0; i <= static_cast<int>(last); ++i) {
    if (to_string(static_cast<Enum>(i)) == name) return static_cast<Enum>(i);
  }
  throw InternalError("unknown name '", name, "'");
}

DType dtype(const std::string& name) { return named(name, DType::F64); }
BinaryOp binary_op(const std::string& name) { return named(name, BinaryOp::Le); }

Exprs as_exprs(const std::vector<Var>& vars) { return {vars.begin(), vars.end()}; }

nb::object constant_value(const Expr& e) {
  if (const auto* x = e.as<FloatImm>()) return nb::float_(x->value);
  const auto n = as_int(e);
  if (!n) return nb::none();
  if (e.dtype() == DType::Bool) return nb::bool_(*n != 0);
  return e.dtype() == DType::U64 ? nb::int_(static_cast<uint64_t>(*n)) : nb::int_(*n);
}

void bind_values(nb::module_& module) {
  nb::class_<Expr>(module, "Expr")
      .def_prop_ro("dtype", [](const Expr& e) { return text(e.dtype()); })
      .def_prop_ro("constant", constant_value)
      .def("same_as", &Expr::same_as)
      .def("__str__", [](const Expr& e) { return text(e); });
  nb::class_<Buffer>(module, "Buffer")
      .def_prop_ro("name", [](const Buffer& b) { return b->name; })
      .def_prop_ro("dtype", [](const Buffer& b) { return text(b->dtype); })
      .def_prop_ro("shape", [](const Buffer& b) { return b->shape; })
      .def("whole", View::whole)
      .def("read", read_element);
  const nb::class_<View> opaque_view(module, "View");
  nb::class_<Function>(module, "Function").def("__str__", [](const Function& f) {
    return text(f);
  });

  using Text = const std::string&;
  module.def("integer", [](Text type, int64_t n) { return constant(dtype(type), n); });
  module.def("real", [](Text type, double x) { return float_constant(dtype(type), x); });
  module.def("variable", [](Text name, Text type) -> Expr { return Var(name, dtype(type)); });
  module.def("cast", [](Text type, const Expr& e) { return cast(dtype(type), e); });
  module.def("reinterpret",
             [](Text type, const Expr& e) { return language::reinterpret(dtype(type), e); });
  module.def("unary",
             [](Text op, const Expr& e) { return language::apply(named(op, UnaryOp::Erf), e); });
  module.def("binary", [](Text op, const Expr& a, const Expr& b) {
    return language::apply(binary_op(op), a, b);
  });
  module.def("logical", [](Text op, const Expr& a, const Expr& b) {
    return language::logical(binary_op(op), a, b);
  });
  module.def("divide", language::divide);
  module.def("ceiling_divide", language::ceiling_divide);
  module.def("power", language::power);
  module.def("choose", language::choose);
  module.def("truth", language::truth);
}

/// An index, or the two ends of a slice.
using GivenSubscript = std::variant<Expr, std::tuple<std::optional<Expr>, std::optional<Expr>>>;

View view(const Builder& builder, const Buffer& buffer, const std::vector<GivenSubscript>& given) {
  std::vector<Subscript> subscripts;
  for (const GivenSubscript& item : given) {
    if (const auto* index = std::get_if<Expr>(&item)) {
      subscripts.push_back({*index});
    } else {
      const auto& [start, stop] = std::get<1>(item);
      subscripts.push_back({start.value_or(Expr()), stop.value_or(Expr()), true});
    }
  }
  return builder.view(buffer, subscripts);
}

Function finish(Builder& builder, const std::vector<std::variant<Expr, Buffer>>& given) {
  std::vector<Parameter> parameters;
  for (const auto& item : given) {
    const auto* scalar = std::get_if<Expr>(&item);
    parameters.push_back(scalar ? Parameter(Var::from(*scalar)) : std::get<Buffer>(item));
  }
  return builder.finish(std::move(parameters));
}

nb::list warnings(const Builder& builder) {
  nb::list result;
  for (const auto& [loc, message] : builder.warnings()) {
    result.append(nb::make_tuple(message, text(loc.file()), loc.line()));
  }
  return result;
}

}  // namespace

void bind_builder(nb::module_& module) {
  bind_values(module);
  nb::enum_<LoopKind>(module, "LoopKind")
      .value("SERIAL", LoopKind::Serial)
      .value("UNROLLED", LoopKind::Unrolled)
      .value("VECTORIZED", LoopKind::Vectorized);

  using Text = const std::string&;
  nb::class_<Builder>(module, "Builder")
      .def("__init__",
           [](Builder* self, Text name, Text file, int line) {
             new (self) Builder(name, {file, line});
           })
      .def("at",
           [](Builder& b, Text file, int line) {
             b.at({file, line});
           })
      .def("tensor",
           [](Builder& b, Text name, Text type, const Exprs& shape, const Exprs& strides) {
             return b.tensor(name, dtype(type), shape, strides);
           })
      .def("scalar",
           [](Builder& b, Text name, Text type) -> Expr { return b.scalar(name, dtype(type)); })
      .def("finish", finish)
      .def("begin_kernel",
           [](Builder& b, const Names& names, const Exprs& grid, int64_t threads) {
             return as_exprs(b.begin_kernel(names, grid, threads));
           })
      .def("begin_parallel",
           [](Builder& b, const Names& names, const Exprs& extents) {
             return as_exprs(b.begin_parallel(names, extents));
           })
      .def("begin_for", &Builder::begin_for)
      .def("begin_if", &Builder::begin_if)
      .def("begin_else", &Builder::begin_else)
      .def("begin_while", &Builder::begin_while)
      .def("test_while", &Builder::test_while)
      .def("end", &Builder::end)
      .def("jump", &Builder::jump)
      .def("snapshot", nb::overload_cast<Text, const Expr&>(&Builder::snapshot))
      .def("snapshot_view", nb::overload_cast<Text, View>(&Builder::snapshot))
      .def("allocate",
           [](Builder& b, Text name, Text type, Text scope, const Exprs& shape) {
             return b.allocate(name, dtype(type), named(scope, Scope::Local), shape);
           })
      .def("alias", [](Builder& b, Text name, const Buffer& of, Text type,
                       const Exprs& shape) { return b.alias(name, of, dtype(type), shape); })
      .def("store", &Builder::store)
      .def("view", view)
      .def("copy", &Builder::copy)
      .def("fill", &Builder::fill)
      .def("gemm",
           [](Builder& builder, const View& a, const View& b, const View& c, bool transpose_a,
              bool transpose_b, uint8_t policy, const Expr& clear) {
             builder.gemm(a, b, c, transpose_a, transpose_b, WarpPolicy{policy}, clear);
           })
      .def("reduce",
           [](Builder& b, const View& source, const View& result, int axis, Text op, bool clears,
              bool of_magnitudes, bool propagates_nan) {
             b.reduce(source, result, axis, {binary_op(op), clears, of_magnitudes, propagates_nan});
           })
      .def("scan", &Builder::scan)
      .def("thread", &Builder::thread)
      .def("shuffle", &Builder::shuffle)
      .def("barrier", &Builder::barrier)
      .def("allocate_reducer",
           [](Builder& b, Text name, Text type, const Exprs& shape, Text op) {
             return b.allocate_reducer(name, dtype(type), shape, binary_op(op));
           })
      .def("atomic",
           [](Builder& b, const View& target, const Expr& value, Text op, bool returns_previous) {
             const Expr old = b.atomic(target, value, binary_op(op), returns_previous);
             return old ? std::optional(old) : std::nullopt;
           })
      .def("atomic_copy", [](Builder& b, const View& source, const View& target,
                             Text op) { b.atomic_copy(source, target, binary_op(op)); })
      .def_prop_ro("statements_emitted", &Builder::statements_emitted)
      .def_prop_ro("warnings", warnings);
}

}  // namespace tw::python
