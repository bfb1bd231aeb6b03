#pragma once

#include <span>

#include "arguments.h"
#include "driver/caller.h"
#include "support/small_array.h"

namespace tw::python {

/// The base of Python's JITKernel.
struct Callable {
  Callable(const Function& function, std::vector<int> positions, std::optional<Machine> machine,
           const Options& options);

  CompiledKernel kernel;
  std::vector<int> outputs;  ///< In the order in which they are returned.
  std::vector<int> written;  ///< The tensors that it writes, also through their addresses.
};

/// Compiles and loads without the GIL, and then passes on the compiler's log and remarks.
const CompiledKernel::Executable* prepare(CompiledKernel& kernel,
                                          const CompiledKernel::Placement& placement);

/// Runs a kernel to its end without the GIL, and then passes on the simulator's warnings.
void await(const std::function<std::vector<sim::Warning>()>& run);

/// Those of a kernel whose user has said nothing.
Options usual_options();

/// What every call of a ready-made program does alike. `Base` is a tw::Caller.
template <class Base>
class CallFromPython : public Base {
 public:
  Stream stream(Device /*on*/) override { return reader_.stream(); }
  Options options() override { return usual_options(); }
  const CompiledKernel::Executable* prepare(CompiledKernel& kernel,
                                            const CompiledKernel::Placement& placement) override {
    return python::prepare(kernel, placement);
  }
  void await(const std::function<std::vector<sim::Warning>()>& run) override { python::await(run); }

 protected:
  TensorReader reader_;
};

/// One call, in two steps, so that a dispatcher can choose the kernel by what was read.
class Call {
 public:
  /// `inputs` has a value for each parameter that is not an output.
  Call(const Signature& signature, std::span<PyObject* const> inputs);

  const Argument& operator[](size_t parameter) const { return arguments_[parameter]; }

  /// Returns the outputs. The kernel's parameters are of the same kinds as the signature's.
  nb::object run(Callable& callable);

 private:
  nb::object allocate(Callable& callable, int output, Frame frame);
  void note_writes(const Callable& callable) const;

  ArgumentReader reader_;
  SmallArray<Argument, 16> arguments_;
  SmallArray<PyObject*, 16> objects_;
};

}  // namespace tw::python
