#include "ops/call.h"

#include <cstdlib>

#include "api/bridge.h"
#include "ops/journal.h"
#include "runtime/core/cpus.h"
#include "runtime/cuda_driver.h"
#include "sim/world.h"
#include "support/integer.h"
#include "support/settings.h"
#include "support/small_array.h"

namespace tilewright::ops {
namespace {

const tw::Machine& machine_for(const Caller& caller, tw::Device device) {
  const bool is_simulated_rank = tw::sim::World::seat().world != nullptr && caller.target.empty() &&
                                 !tw::Machine::from_settings();
  return tw::Machine::chosen(is_simulated_rank ? "sim" : std::string_view(caller.target), device);
}

Processor describe(const tw::Machine& machine, tw::Device device) {
  constexpr int kSimulatedSms = 4;
  if (machine.kind == tw::Machine::Cpu) {
    const int threads = tw::Settings::read().threads;
    return {{}, tw::CpuTarget::named(machine.arch), threads > 0 ? threads : tw_cpu_share()};
  }
  tw::GpuTarget gpu = tw::GpuTarget::named(machine.arch);
  gpu.typical_sms = kSimulatedSms;
  if (machine.kind != tw::Machine::Cuda || !tw::cuda::has_gpu()) return {gpu, {}, gpu.typical_sms};

  const tw::Device card = device.is_host() ? tw::cuda::current_device() : device;
  gpu.typical_sms = tw::cuda::attribute(card, tw::cuda::kMultiprocessors);
  Processor processor{gpu, {}, gpu.typical_sms};
  const double transfers = 2e3 * tw::cuda::attribute(card, tw::cuda::kMemoryKilohertz);
  const double bandwidth = transfers * tw::cuda::attribute(card, tw::cuda::kMemoryBusBits) / 8;
  if (bandwidth > 0) processor.gemm_costs = tw::costs_with_bandwidth(bandwidth);
  return processor;
}

const Processor& processor_of(const tw::Machine& machine, tw::Device device) {
  const bool is_batch_invariant = tw::Settings::read_batch_invariant();
  return *cached<Keep::ForGood>(machine, is_batch_invariant, [&] {
    Processor processor = describe(machine, device);
    processor.is_batch_invariant = is_batch_invariant;
    return std::make_shared<const Processor>(processor);
  });
}

}  // namespace

const Processor& processor_for(const Caller& caller, tw::Device device) {
  return processor_of(machine_for(caller, device), device);
}

Call::Call(Caller& caller, std::vector<Input> inputs)
    : caller_(caller),
      inputs_(std::move(inputs)),
      machine_(machine_for(caller, first().device)),
      processor_(processor_of(machine_, first().device)) {
  std::erase_if(inputs_, [](const Input& input) { return input.tensor == nullptr; });
  for (const Input& input : inputs_) require_beside_first(input.name, *input.tensor);
}

void Call::require_beside_first(std::string_view name, const Tensor& tensor) const {
  if (tensor.device == first().device) return;
  refuse('\'', name, "' is on ", tensor.device, ", but '", inputs_.front().name, "' is on ",
         first().device);
}

Tensor Call::result(tw::DType dtype, const Shape& shape, std::string_view name) {
  const std::optional<Tensor>& given = caller_.results.at(results_++);
  if (!given) {
    const Tensor made = caller_.allocate(dtype, shape);
    if (caller_.journal) caller_.journal->note_result(made);
    return made;
  }
  require(name, *given, shape, dtype);
  require_beside_first(name, *given);
  if (given->read_only) refuse('\'', name, "' is read-only");
  const auto collides = [&](const Tensor& other) {
    const bool is_alike = other.dtype == dtype && shape_of(other) == shape;
    return is_alike ? may_collide(*given, other) : may_overlap(*given, other);
  };
  for (const auto& [other, input, sharing] : inputs_) {
    if (sharing == Input::Apart && may_overlap(*given, *input))
      refuse('\'', name, "' overlaps '", other, "', which is still read when it is written");
    if (sharing == Input::MayBeResult && collides(*input))
      refuse('\'', name, "' overlaps '", other, "' without being it");
  }
  for (const std::optional<Tensor>& earlier : std::span(caller_.results).first(results_ - 1)) {
    if (earlier && may_overlap(*given, *earlier) &&
        (given->data == earlier->data || collides(*earlier)))
      refuse('\'', name, "' overlaps another result");
  }
  return *given;
}

Tensor Call::temporary(tw::DType dtype, const Shape& shape, int64_t alignment) {
  Tensor t{.data = nullptr,
           .dtype = dtype,
           .device = first().device,
           .read_only = false,
           .may_be_staged = true,
           .rank = static_cast<int>(shape.size()),
           .shape = {},
           .strides = {}};
  const int64_t unit = std::max<int64_t>(alignment / bytes(dtype), 1);
  int64_t count = 1;
  for (int axis = t.rank; axis-- > 0;) {
    t.shape[axis] = shape[axis];
    t.strides[axis] = count;
    count = tw::round_up(count * shape[axis], unit);
  }
  const int64_t size = tw::round_up(count * bytes(dtype) + 1, kLineBytes);
  if (!t.device.is_host()) {
    t.data = caller_.borrow(size, t.device);
    if (caller_.journal) caller_.journal->note_scratch(t.data, size);
    return t;
  }
  void* memory = host_memory_.emplace_back(std::aligned_alloc(kLineBytes, size), std::free).get();
  if (memory == nullptr) throw std::bad_alloc();
  return t.data = static_cast<std::byte*>(memory), t;
}

std::shared_ptr<tw::CompiledKernel> Call::compile(const Function& function, bool fast_math,
                                                  bool own_barriers) const {
  tw::Options options = caller_.options();
  options.exact_float32 = true;
  options.fast_math |= fast_math;
  options.automatic_barriers = !own_barriers;
  return std::make_shared<tw::CompiledKernel>(internal(function), std::vector<int>(), machine_,
                                              options);
}

void Call::launch(tw::CompiledKernel& kernel, std::span<const tw::Argument> arguments) {
  tw::SmallArray<int64_t, 128> words(kernel.signature().layout().size());
  const tw::Frame frame = words.span();
  kernel.signature().bind_inputs(arguments, frame);
  const auto placement = kernel.place(arguments, frame);
  const auto* executable = kernel.find(placement);
  if (!executable) executable = caller_.prepare(kernel, placement);
  if (!executable || caller_.only_prepares) return;
  if (placement.device.is_host() || placement.staged)
    return caller_.await([&] { return kernel.run(*executable, placement, frame, nullptr); });
  if (caller_.journal) caller_.journal->note_run(kernel, *executable, placement, frame);
  kernel.run(*executable, placement, frame, caller_.stream(placement.device));
}

}  // namespace tilewright::ops
