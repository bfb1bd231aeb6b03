#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <mutex>
#include <optional>

#include "driver/snapshots.h"
#include "driver/variant.h"
#include "runtime/comm/team.h"
#include "runtime/signature.h"

namespace tw {

/// A traced function and its variants, each compiled when first needed. Threads may share it.
///
/// A call takes four steps, so that a front end can allocate outputs, and let go of its own locks
/// for the slow parts: bind the arguments with `signature()`, `place` the call, `find` or else
/// `prepare` its executable, and `run` that.
class CompiledKernel {
 public:
  /// Where a call runs, and with which variant.
  struct Placement {
    Device device;  ///< The host, too, for a staged call where there is no GPU.
    bool staged;    ///< The tensors are on the host, and must be copied to the device.
    Signature::Facts facts;
    std::vector<const Signature::Slot*>
        snapshots{};  ///< The inputs that the kernel gets copies of.
  };

  /// A variant loaded on a device. It lasts as long as the kernel.
  struct Executable {
    Device device;
    Signature::Facts facts;
    const HostProgram& program;
    std::unique_ptr<Backend> backend;
    const Executable* older;
  };

  /// `outputs` are the parameters that callers leave out. Without a machine, the settings decide,
  /// or else each call's tensors.
  CompiledKernel(Function function, const std::vector<int>& outputs, std::optional<Machine> machine,
                 Options options);

  const Options& options() const { return options_; }
  const Signature& signature() const { return signature_; }
  const Function& function() const { return function_; }
  const std::optional<Machine>& machine() const { return machine_; }

  /// Where a call without tensors would run.
  Machine::Kind usual_kind() const;

  Placement place(std::span<const Argument> arguments, Frame frame) const;
  const Executable* find(const Placement& placement) const;

  /// Compiles and loads. In a dry run it only compiles, and there is no executable.
  const Executable* prepare(const Placement& placement);

  /// Returns when the work is done, or on a GPU's own tensors as soon as it is queued. Only the
  /// simulator has warnings. `arena` is as for HostProgram, and a staged call has none.
  std::vector<sim::Warning> run(const Executable& executable, const Placement& placement,
                                Frame frame, Stream stream, std::byte* arena = nullptr) const;

  /// Calls `f` on the variant that was last prepared, or before any call on the usual one.
  template <class F>
  auto with_variant(F f) {
    const std::lock_guard lock(mutex_);
    return f(latest_ ? *latest_
                     : variant(machine_.value_or(Machine{usual_kind()}).resolved(Device::host()),
                               signature_.usual_facts()));
  }

  /// The remarks of all variants that have not been taken yet.
  std::vector<Remark> take_remarks();

  /// Applies to later calls. None may be running.
  void configure_simulator(const sim::Config& config) { simulation_ = config; }

 private:
  struct Compiled {
    Machine machine;
    Signature::Facts facts;
    std::unique_ptr<Variant> variant;
  };

  bool is_simulated_by(const comm::Team* team) const;
  void check_team(Device device) const;
  Placement placement_on(Device device, bool staged, Frame frame) const;
  Variant& variant(const Machine& machine, const Signature::Facts& facts);

  Function function_;
  Signature signature_;
  OverlapRules overlap_{function_, signature_};
  std::optional<Machine> machine_;
  Options options_;
  sim::Config simulation_;

  std::mutex mutex_;  ///< Held while compiling and loading. Warm calls do without it.
  std::vector<Compiled> variants_;
  Variant* latest_ = nullptr;
  std::list<Executable> executables_;
  std::atomic<const Executable*> newest_ = nullptr;
};

}  // namespace tw
