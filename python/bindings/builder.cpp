#include "builder/builder.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "builder/arithmetic.h"
#include "names.h"

namespace tw::python {
namespace {

using namespace nb::literals;
using Exprs = std::vector<Expr>;
using Names = std::vector<std::string>;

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
      .def_prop_ro("strides", [](const Buffer& b) { return b->strides; })
      .def_prop_ro("scope", [](const Buffer& b) { return text(b->scope); })
      .def("whole", View::whole)
      .def("read", read_element);
  nb::class_<View>(module, "View")
      .def_ro("buffer", &View::buffer)
      .def_ro("origin", &View::origin)
      .def_prop_ro("extents",
                   [](const View& v) {
                     std::vector<std::optional<Expr>> extents;
                     for (const Expr& e : v.extents)
                       extents.push_back(e ? std::optional(e) : std::nullopt);
                     return extents;
                   })
      .def_prop_ro("scope", [](const View& v) { return text(v.buffer->scope); });
  nb::class_<Function>(module, "Function")
      .def_ro("name", &Function::name)
      .def_prop_ro(
          "place",
          [](const Function& f) { return nb::make_tuple(text(f.loc.file()), f.loc.line()); })
      .def("__str__", [](const Function& f) { return text(f); });

  using Text = const std::string&;
  module.def("integer", [](Text type, int64_t n) { return constant(dtype(type), n); });
  module.def("real", [](Text type, double x) { return float_constant(dtype(type), x); });
  module.def("literal", float_literal);
  module.def("variable", [](Text name, Text type) -> Expr { return Var(name, dtype(type)); });
  module.def("cast", [](Text type, const Expr& e) { return cast(dtype(type), e); });
  module.def("reinterpret",
             [](Text type, const Expr& e) { return language::reinterpret(dtype(type), e); });
  module.def("unary",
             [](Text op, const Expr& e) { return language::apply(named(op, UnaryOp::Erf), e); });
  module.def("binary", [](Text op, const Expr& a, const Expr& b) {
    return language::apply(binary_op(op), a, b);
  });
  module.def("rounded", [](Text op, Text rounding, const Exprs& operands) {
    return language::apply(named(op, RoundedOp::Cos), named(rounding, Rounding::Roughly), operands);
  });
  module.def("logical", [](Text op, const Expr& a, const Expr& b) {
    return language::logical(binary_op(op), a, b);
  });
  module.def("identity_of",
             [](Text op, Text type) { return identity_of(binary_op(op), dtype(type)); });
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

Modifiers mma_of(const Names& types) {
  Modifiers form{.dtype = dtype(types.at(0))};
  if (types.at(1) != types[0]) form.dtype_b = dtype(types[1]);
  return form;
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
      .def("pointer", [](Builder& b, Text name) -> Expr { return b.pointer(name); })
      .def("be_lenient", &Builder::be_lenient)
      .def("finish", finish)
      .def("begin_kernel",
           [](Builder& b, const Names& names, const Exprs& grid, int64_t threads,
              const std::vector<int64_t>& cluster) {
             return as_exprs(b.begin_kernel(names, grid, threads, 0, cluster));
           })
      .def("begin_parallel",
           [](Builder& b, const Names& names, const Exprs& extents) {
             return as_exprs(b.begin_parallel(names, extents));
           })
      .def("begin_for", &Builder::begin_for)
      .def("begin_if", &Builder::begin_if)
      .def("begin_else", &Builder::begin_else)
      .def("end_with", &Builder::end_with)
      .def("counts_backward", &Builder::counts_backward)
      .def("begin_while", &Builder::begin_while)
      .def("test_while", &Builder::test_while)
      .def("end", &Builder::end)
      .def("jump", &Builder::jump)
      .def("snapshot", nb::overload_cast<Text, const Expr&>(&Builder::snapshot))
      .def("now", &Builder::now)
      .def("as_it_was", &Builder::as_it_was)
      .def("snapshot_view", nb::overload_cast<Text, View>(&Builder::snapshot))
      .def("allocate",
           [](Builder& b, Text name, Text type, Text scope, const Exprs& shape) {
             return b.allocate(name, dtype(type), named(scope, Scope::Local), shape);
           })
      .def("alias",
           [](Builder& b, Text name, const Buffer& of, Text type, const Exprs& shape,
              const Exprs& strides) { return b.alias(name, of, dtype(type), shape, strides); })
      .def("pad", &Builder::pad)
      .def("store", &Builder::store)
      .def("view", view)
      .def("copy", &Builder::copy)
      .def("fill", &Builder::fill)
      .def("gemm",
           [](Builder& builder, const View& a, const View& b, const View& c, bool transpose_a,
              bool transpose_b, uint8_t policy, const Expr& clear, bool asynchronous,
              const std::vector<View>& metadata, bool transpose_metadata) {
             builder.gemm(
                 a, b, c, transpose_a, transpose_b, WarpPolicy{policy}, clear, asynchronous,
                 metadata.empty() ? std::nullopt : std::optional(metadata[0]), transpose_metadata);
           })
      .def("reduce",
           [](Builder& b, const View& source, const View& result, int axis, Text op, bool clears,
              bool of_magnitudes, bool propagates_nan) {
             b.reduce(source, result, axis, {binary_op(op), clears, of_magnitudes, propagates_nan});
           })

      .def("thread", &Builder::thread)
      .def("shuffle", &Builder::shuffle)
      .def("ballot", &Builder::ballot)
      .def("match", nb::overload_cast<const Expr&, const Expr&>(&Builder::match))
      .def("active_lanes", &Builder::active_lanes)
      .def("prefetch", &Builder::prefetch)
      .def("fence", [](Builder& b, Text reach,
                       bool sequential) { b.fence(named(reach, Reach::System), sequential); })
      .def("end_thread", &Builder::end_thread)
      .def("barrier", &Builder::barrier)
      .def("warp_barrier", &Builder::warp_barrier)
      .def("numbered_barrier", &Builder::numbered_barrier)
      .def("grid_barrier", &Builder::grid_barrier)
      .def("allocate_barriers", &Builder::allocate_barriers)
      .def(
          "signal",
          [](Builder& b, Text opcode, const View& barrier, const std::optional<Expr>& operand) {
            b.signal(named(opcode, kLastOpcode), barrier, operand);
          },
          "opcode"_a, "barrier"_a, "operand"_a.none())
      .def("order",
           [](Builder& b, Text opcode, int count) { b.order(named(opcode, kLastOpcode), count); })
      .def("start_copy", &Builder::start_copy, "source"_a, "destination"_a, "barrier"_a.none())
      .def("cluster_rank", &Builder::cluster_rank)
      .def("cluster_barrier",
           [](Builder& b, Text opcode, bool is_relaxed) {
             b.cluster_barrier(named(opcode, kLastOpcode), is_relaxed);
           })
      .def("allocate_cluster_barriers", &Builder::allocate_cluster_barriers)
      .def("arrive_remotely", &Builder::arrive_remotely)
      .def("copy_remotely", &Builder::copy_remotely, "source"_a, "to"_a, "rank"_a,
           "barrier"_a.none())
      .def("multicast", &Builder::multicast, "source"_a, "to"_a, "mask"_a, "barrier"_a.none())
      .def("start_thread_copy", &Builder::start_thread_copy)
      .def("address_of", &Builder::address_of)
      .def("load_matrices", &Builder::load_matrices)
      .def("multiply_in_warp",
           [](Builder& builder, const View& d, const View& a, const View& b, const Names& types) {
             builder.multiply_in_warp(d, a, b, mma_of(types));
           })
      .def("multiply_in_warpgroup",
           [](Builder& builder, const View& d, const Builder::Operand& a, const Expr& b,
              const Expr& accumulates, const Names& types, int columns, bool transpose_a,
              bool transpose_b, bool negates) {
             Modifiers form = mma_of(types);
             form.count = columns;
             form.transpose_a = transpose_a;
             form.transpose_b = transpose_b;
             form.negates = negates;
             builder.multiply_in_warpgroup(d, a, b, accumulates, form);
           })
      .def("describe_tensor",
           [](Builder& b, const Buffer& tensor, const Exprs& extents, const Exprs& byte_strides,
              const std::vector<int>& box, int swizzle_bytes) {
             return b.describe_tensor({{}, tensor, extents, byte_strides, box, swizzle_bytes});
           })
      .def("load_box", &Builder::load_box)
      .def("place_tile",
           [](Builder& b, const Buffer& tile, int64_t line_bytes, const Exprs& indices,
              const Exprs& place) {
             TileWish wish{line_bytes, {}, place};
             for (const Expr& index : indices) wish.indices.push_back(Var::from(index));
             b.place_tile(tile, wish);
           })
      .def("include", &Builder::include)
      .def(
          "call",
          [](Builder& b, Text function, const std::vector<Builder::Operand>& arguments, Text type) {
            const Expr result = b.call(function, arguments,
                                       type.empty() ? std::nullopt : std::optional(dtype(type)));
            return result ? std::optional(result) : std::nullopt;
          })
      .def("print", &Builder::print)
      .def("fail", &Builder::fail)
      .def("report", &Builder::report)
      .def("tensor_at",
           [](Builder& b, Text name, const Expr& pointer, Text type, const Exprs& shape,
              const Exprs& strides) {
             return b.tensor_at(name, pointer, dtype(type), shape, strides);
           })
      .def(
          "place",
          [](Builder& b, const std::optional<std::variant<Buffer, Expr>>& what,
             const std::vector<int64_t>& shape, int64_t replicas, const Exprs& indices,
             const Expr& thread) {
            Ownership wish{shape, replicas, {}, cast(DType::I32, thread), {}};
            for (const Expr& index : indices) wish.indices.push_back(Var::from(index));
            if (!what) return b.place_copy(wish);
            if (const auto* fragment = std::get_if<Buffer>(&*what)) return b.place(*fragment, wish);
            b.place_loop(Var::from(std::get<Expr>(*what)), wish);
          },
          "what"_a.none(), "shape"_a, "replicas"_a, "indices"_a, "thread"_a)
      .def("allocate_reducer",
           [](Builder& b, Text name, Text type, const Exprs& shape, Text op) {
             return b.allocate_reducer(name, dtype(type), shape, binary_op(op));
           })
      .def(
          "atomic",
          [](Builder& b, const View& target, const Expr& value, Text action, Text reach,
             bool returns_previous, const std::optional<Expr>& expected) {
            Builder::Atomic how = atomic_named(action, reach);
            how.returns_previous = returns_previous;
            how.expected = expected.value_or(Expr());
            const Expr old = b.atomic(target, value, how);
            return old ? std::optional(old) : std::nullopt;
          },
          "target"_a, "value"_a, "action"_a, "reach"_a, "returns_previous"_a, "expected"_a.none())
      .def("atomic_copy",
           [](Builder& b, const View& source, const View& target, Text action, Text reach) {
             b.atomic_copy(source, target, atomic_named(action, reach));
           })
      .def("operator_of",
           [](const Builder& b, const Buffer& reducer) { return text(b.operator_of(reducer)); })
      .def("are_equal", &Builder::are_equal)
      .def_prop_ro("statements_emitted", &Builder::statements_emitted)
      .def_prop_ro("is_plain", &Builder::is_plain)
      .def_prop_ro("warnings", warnings);
}

}  // namespace tw::python
