#include "driver/compiled_kernel.h"

#include <algorithm>

#include "runtime/cuda_driver.h"
#include "runtime/hip.h"
#include "runtime/staging.h"
#include "support/float_mode.h"
#include "support/settings.h"

namespace tw {

CompiledKernel::CompiledKernel(Function function, const std::vector<int>& outputs,
                               std::optional<Machine> machine, Options options)
    : function_(std::move(function)),
      signature_(function_, outputs),
      machine_(machine ? std::move(machine) : Machine::from_settings()),
      options_(std::move(options)) {}

Machine::Kind CompiledKernel::usual_kind() const {
  if (machine_) return machine_->kind;
  return cuda::has_gpu() ? Machine::Cuda : Machine::Cpu;
}

bool CompiledKernel::is_simulated_by(const comm::Team* team) const {
  return team != nullptr && team->world().engine().device == Device::simulated() &&
         (signature_.needs_team() || !machine_ || machine_->kind != Machine::Cpu);
}

void CompiledKernel::check_team(Device device) const {
  const Device own = comm::Team::current()->world().engine().device;
  if (device != own) {
    throw std::invalid_argument(
        cat(function_.name, ": the tensors are on ", device, ", but this rank is on ", own));
  }
  if (machine_ && machine_->kind != (own.is_host() ? Machine::Cpu : Machine::Cuda)) {
    throw std::invalid_argument(cat(function_.name, ": the target is '", *machine_,
                                    "', but this rank is on ", own,
                                    "; tw.comm.simulate runs ranks in the simulator"));
  }
}

CompiledKernel::Placement CompiledKernel::place(std::span<const Argument> arguments,
                                                Frame frame) const {
  const bool is_simulated = is_simulated_by(comm::Team::current());
  tw_place place{TW_NO_DEVICE, 0};
  Device device = Device::host();
  const bool needs_gpu = machine_ && machine_->kind == Machine::Cuda && !is_simulated;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Signature::Slot& slot = signature_.slots()[i];
    if ((!slot.is_tensor && !slot.is_pointer) || !arguments[i].present) continue;
    const Tensor& tensor = arguments[i].tensor;
    const bool suits =
        tensor.device.is_host() ? !needs_gpu || tensor.may_be_staged : needs_gpu || !machine_;
    if (!suits) {
      throw std::invalid_argument(cat(signature_.about(slot), "is on ", tensor.device,
                                      ", but the target is '", *machine_, "'"));
    }
    signature_.locate(static_cast<int>(i), tensor.device, place);
    device = tensor.device;
  }
  const bool has_tensors = place.device != TW_NO_DEVICE;
  if (is_simulated && device.is_host()) return placement_on(Device::simulated(), false, frame);
  if (signature_.needs_team()) {
    if (!has_tensors) device = comm::Team::current()->world().engine().device;
    check_team(device);
    return placement_on(device, false, frame);
  }
  if (machine_ && machine_->kind == Machine::Hip) return placement_on(device, true, frame);
  // Bare addresses do not say where they are.
  if (!has_tensors && !function_.pointers.empty() && usual_kind() == Machine::Cuda)
    device = cuda::current_device();
  const bool staged = needs_gpu && device.is_host();
  if (staged && cuda::has_gpu()) device = cuda::current_device();
  return placement_on(device, staged, frame);
}

CompiledKernel::Placement CompiledKernel::placement_on(Device device, bool staged,
                                                       Frame frame) const {
  Placement placement{device, staged, signature_.facts(frame)};
  // A copy of a symmetric tensor would not be symmetric.
  if (placement.facts[0] || signature_.needs_team()) return placement;
  placement.snapshots = overlap_.endangered(frame);
  placement.facts[0] = std::ranges::all_of(signature_.rivals(), [&](const tw_rivals& rivals) {
    return std::ranges::count(placement.snapshots, &signature_.slots()[rivals.other]) > 0 ||
           signature_.are_apart(rivals, frame);
  });
  return placement;
}

const CompiledKernel::Executable* CompiledKernel::find(const Placement& placement) const {
  const Executable* candidate = newest_.load(std::memory_order_acquire);
  while (candidate &&
         (candidate->device != placement.device || candidate->facts != placement.facts)) {
    candidate = candidate->older;
  }
  return candidate;
}

const CompiledKernel::Executable* CompiledKernel::prepare(const Placement& placement) {
  const std::lock_guard lock(mutex_);
  if (const Executable* ready = find(placement)) return ready;
  const Machine implied{placement.device.is_host() ? Machine::Cpu : Machine::Cuda};
  Machine machine = machine_.value_or(implied);
  if (placement.device == Device::simulated())
    machine = {Machine::Simulator, machine.kind == Machine::Cpu ? "" : machine.arch};
  machine = machine.resolved(placement.device);
  const bool dry_run = Settings::read().dry_run;
  if (!dry_run) machine.check_runs_on(placement.device);
  latest_ = &variant(machine, placement.facts);
  latest_->build();
  if (dry_run) return nullptr;
  executables_.push_back({placement.device, placement.facts, latest_->program(),
                          latest_->load(placement.device, simulation_), newest_.load()});
  newest_.store(&executables_.back(), std::memory_order_release);
  return &executables_.back();
}

std::vector<sim::Warning> CompiledKernel::run(const Executable& executable,
                                              const Placement& placement, Frame frame,
                                              Stream stream, std::byte* arena) const {
  Backend& backend = *executable.backend;
  if (placement.staged) stream = arena = nullptr;
  const auto run_on = [&](Backend& runner) {
    const auto run_program = [&] { executable.program.run(frame, runner, stream, arena); };
    if (placement.snapshots.empty()) return run_program();
    with_snapshots(placement.snapshots, frame, backend, stream, run_program);
  };
  backend.raise_report(true);
  if (placement.staged) {
    const auto run_copies = [&] { run_on(backend); };
    if (machine_->kind == Machine::Hip) {
      run_staged(signature_, frame, hip::ferry(), run_copies);
    } else {
      run_staged(signature_, frame, placement.device, run_copies);
    }
    backend.raise_report(false);
    return {};
  }
  if (!placement.device.is_host()) return run_on(backend), std::vector<sim::Warning>();

  const StandardFloats mode;
  const auto call = backend.watch_call();
  if (!call) return run_on(backend), std::vector<sim::Warning>();
  for (const Signature::Slot& slot : signature_.slots()) {
    if (slot.is_output) call->add_output(memory_at(&frame[slot.word]));
  }
  run_on(*call);
  return call->warnings();
}

std::vector<Remark> CompiledKernel::take_remarks() {
  const std::lock_guard lock(mutex_);
  std::vector<Remark> remarks;
  for (const Compiled& compiled : variants_) {
    for (Remark& remark : compiled.variant->take_remarks()) remarks.push_back(std::move(remark));
  }
  return remarks;
}

Variant& CompiledKernel::variant(const Machine& machine, const Signature::Facts& facts) {
  for (const Compiled& compiled : variants_) {
    if (compiled.machine == machine && compiled.facts == facts) return *compiled.variant;
  }
  variants_.push_back({machine, facts,
                       std::make_unique<Variant>(function_, signature_.layout(), machine,
                                                 signature_.assumptions(facts), options_)});
  return *variants_.back().variant;
}

}  // namespace tw
