/// What the profiler, the tuner and the operations ask about kernels and devices.

#include <nanobind/stl/array.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "analysis/effects.h"
#include "ir/operators.h"
#include "ir/traverse.h"
#include "kernel.h"
#include "runtime/cuda_driver.h"
#include "target/target.h"

namespace tw::python {
namespace {

using Integers = std::vector<int64_t>;

nb::list parameters(const Callable& callable) {
  nb::list result;
  for (const Signature::Slot& slot : callable.kernel.signature().slots()) {
    std::vector<Expr> shape;
    for (const Formula& extent : slot.shape) shape.push_back(extent.expr());
    result.append(
        nb::make_tuple(slot.name, text(slot.dtype), shape, slot.is_tensor, slot.is_written));
  }
  return result;
}

/// Nothing for a dense tensor; for another, those of its strides that are constant.
std::optional<std::vector<std::optional<int64_t>>> declared_strides(const Callable& callable,
                                                                    size_t parameter) {
  const auto& tensor =
      std::get<Buffer>(callable.kernel.signature().slots().at(parameter).parameter);
  const Buffer dense({tensor->name, tensor->dtype, Scope::Global, tensor->shape});
  const auto same = [](const Expr& a, const Expr& b) { return equal(a, b); };
  if (std::ranges::equal(tensor->strides, dense->strides, same)) return std::nullopt;
  std::vector<std::optional<int64_t>> strides;
  for (const Expr& stride : tensor->strides) strides.push_back(as_int(stride));
  return strides;
}

std::vector<std::string> dynamic_sizes(const Callable& callable) {
  std::vector<std::string> names;
  for (const Signature::Size& size : callable.kernel.signature().sizes()) {
    names.push_back(size.var.name());
  }
  return names;
}

/// `values` has every dynamic size and integer scalar on which the parameter depends.
std::tuple<Integers, Integers> extents(const Callable& callable, size_t parameter,
                                       const std::map<std::string, int64_t>& values) {
  const Signature& signature = callable.kernel.signature();
  Integers frame(signature.layout().size());
  signature.bind_team(frame);
  for (const Signature::Slot& slot : signature.slots()) {
    if (!slot.is_tensor && values.contains(slot.name)) frame[slot.word] = values.at(slot.name);
  }
  for (const Signature::Size& size : signature.sizes())
    frame[size.word] = values.at(size.var.name());

  const auto evaluate = [&](const std::vector<Formula>& formulas) {
    Integers results;
    for (const Formula& formula : formulas) results.push_back(formula(frame));
    return results;
  };
  const Signature::Slot& slot = signature.slots().at(parameter);
  return {evaluate(slot.shape), evaluate(slot.strides)};
}

std::optional<std::string> named_target(const Callable& callable) {
  const auto& machine = callable.kernel.machine();
  return machine ? std::optional(to_string(*machine)) : std::nullopt;
}

/// What lies beyond the arguments: whether it uses bare addresses, whether it may write there, and
/// whether it needs other ranks.
std::tuple<bool, bool, bool> reach_of(const Callable& callable) {
  const Function& function = callable.kernel.function();
  const Effects effects = effects_of(function.body);
  const auto is_bare = [](const Buffer& buffer) { return buffer->is_all_memory; };
  const bool passes_pointers = !function.pointers.empty() && contains<tw::Call>(function.body);
  const bool writes = passes_pointers || std::ranges::any_of(effects.writes, is_bare);
  return {writes || std::ranges::any_of(effects.reads, is_bare), writes,
          callable.kernel.signature().needs_team()};
}

nb::tuple describe_gpu(int ordinal) {
  const cuda::Driver& driver = cuda::driver();
  int handle = 0;
  driver.device(&handle, ordinal);
  std::array<char, 256> name{};
  const cuda::Entry<char*, int, int> get_name(driver.library, "cuDeviceGetName");
  get_name(name.data(), name.size() - 1, handle);
  const auto ask = [&](cuda::DeviceAttribute which) { return cuda::attribute({ordinal}, which); };
  return nb::make_tuple(std::string(name.data()), ask(cuda::kCapabilityMajor),
                        ask(cuda::kCapabilityMinor), ask(cuda::kMultiprocessors));
}

}  // namespace

void bind_host(nb::module_& module) {
  module.def("parameters", parameters);
  module.def("dynamic_sizes", dynamic_sizes);
  module.def("extents", extents);
  module.def("reach_of", reach_of);
  module.def("named_target", named_target);
  module.def(
      "resolve_target",
      [](const std::string& target, std::optional<int> gpu) {
        return to_string(Machine::parse(target).resolved(gpu ? Device{*gpu} : Device::host()));
      },
      nb::arg(), nb::arg("gpu") = nb::none());
  module.def("declared_strides", declared_strides);
  module.def("shared_bytes",
             [](const std::string& arch) { return GpuTarget::named(arch).shared_bytes_per_block; });
  module.def("current_gpu", [] { return cuda::current_device().ordinal; });
  module.def("describe_gpu", describe_gpu);
}

}  // namespace tw::python
