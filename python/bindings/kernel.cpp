#include "kernel.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <set>
#include <utility>

#include "analysis/effects.h"
#include "check/examine.h"
#include "export/library_builder.h"
#include "interrupts.h"
#include "ir/traverse.h"
#include "support/fork_gate.h"
#include "support/interruption.h"
#include "support/log.h"

namespace tw::python {
namespace {

void pass_on_log() {
  for (const auto& [level, message] : std::exchange(thread_log, {})) {
    nb::module_::import_("tilewright._log")
        .attr("log")(static_cast<int>(level),
                     nb::bytes(message.data(), message.size()).attr("decode")("utf-8", "replace"));
  }
}

/// Does what may compile without the GIL, and then passes on the compiler's log and remarks.
template <class Compiler, class F>
auto compiling(Compiler& compiler, F f) {
  decltype(f()) result{};
  std::vector<Remark> remarks;
  try {
    const nb::gil_scoped_release unlocked;
    const auto no_fork = fork_gate::pass();
    result = f();
    remarks = compiler.take_remarks();
  } catch (const std::exception&) {
    pass_on_log();
    throw;
  }
  pass_on_log();
  for (const auto& [loc, message] : remarks) {
    nb::module_::import_("tilewright._errors")
        .attr("remark")(message, text(loc.file()), loc.line());
  }
  return result;
}

template <class F>
std::string inspect(Callable& self, F f) {
  return compiling(self.kernel, [&]() -> std::string { return self.kernel.with_variant(f); });
}

void precompile(Callable& self) {
  if (!self.kernel.machine() || self.kernel.options().only_inspects) return;
  inspect(self, [](Variant& v) {
    v.build();
    return "";
  });
}

std::pair<std::string, std::string> build_library(
    const std::string& path,
    const std::vector<std::tuple<std::string, Function, Options>>& functions,
    const std::vector<std::string>& targets, bool is_static) {
  LibraryBuilder library(path, targets);
  return compiling(library, [&] {
    for (const auto& [name, function, options] : functions) library.add(name, function, options);
    return library.write(is_static);
  });
}

nb::object call(Callable& self, const nb::args& values) {
  SmallArray<PyObject*, 32> inputs(values.size());
  for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = values[i].ptr();
  return Call(self.kernel.signature(), inputs.span()).run(self);
}

/// The variables of which the addresses that a program writes at are made.
class AddressParts : Visitor {
 public:
  explicit AddressParts(const Stmt& body) {
    for_each<Let>(body, [&](const Let& op) { definitions_.emplace(op.var, op.value); });
    for (const Access& access : accesses_in(body)) {
      if (access.writes && access.buffer->is_all_memory) visit(access.indices[0]);
    }
  }

  bool contains(const Var& var) const { return found_.contains(var); }

 private:
  using Visitor::visit;
  void visit(const Expr& e) override {
    if (e.as<Load>()) return;
    if (!e.as<Variable>()) return visit_children(e);
    const Var var = Var::from(e);
    if (found_.insert(var).second && definitions_.contains(var)) visit(definitions_.at(var));
  }

  Substitution definitions_;
  std::set<Var> found_;
};

}  // namespace

Callable::Callable(const Function& function, std::vector<int> positions,
                   std::optional<Machine> machine, const Options& options)
    : kernel(function, positions, std::move(machine), options), outputs(std::move(positions)) {
  const AddressParts addresses(function.body);
  int at = 0;
  for (const Signature::Slot& slot : kernel.signature().slots()) {
    if (slot.is_pointer ? addresses.contains(std::get<Var>(slot.parameter)) : slot.is_written)
      written.push_back(at);
    ++at;
  }
}

const CompiledKernel::Executable* prepare(CompiledKernel& kernel,
                                          const CompiledKernel::Placement& placement) {
  return compiling(kernel, [&] { return kernel.prepare(placement); });
}

void await(const std::function<std::vector<sim::Warning>()>& run) {
  std::vector<sim::Warning> warnings;
  try {
    std::optional<interruption::Scope> interruptible;
    if (is_interruptible()) interruptible.emplace();
    const nb::gil_scoped_release unlocked;
    warnings = run();
  } catch (const std::exception&) {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    throw;
  }
  for (const auto& [loc, message] : warnings) {
    nb::module_::import_("tilewright._errors").attr("warn")(message, text(loc.file()), loc.line());
  }
}

Options usual_options() {
  nb::module_::import_("tilewright._settings").attr("share_package_folders")();
  return nb::cast<Options>(
      nb::module_::import_("tilewright._options").attr("make_options")(nb::none(), nb::none()));
}

Call::Call(const Signature& signature, std::span<PyObject* const> inputs)
    : reader_(signature), arguments_(signature.slots().size()), objects_(arguments_.size()) {
  signature.check_count(inputs.size());
  auto input = inputs.begin();
  for (size_t i = 0; i < arguments_.size(); ++i) {
    arguments_[i].present = false;
    const Signature::Slot& slot = signature.slots()[i];
    if (!slot.is_output) reader_.read(slot, objects_[i] = *input++, arguments_[i]);
  }
}

nb::object Call::run(Callable& callable) {
  CompiledKernel& kernel = callable.kernel;
  SmallArray<int64_t, 128> words(kernel.signature().layout().size());
  const Frame frame = words.span();
  kernel.signature().bind_inputs(arguments_.span(), frame);

  nb::object result;
  if (callable.outputs.size() == 1) {
    result = allocate(callable, callable.outputs[0], frame);
  } else {
    nb::list outputs;
    for (const int output : callable.outputs) outputs.append(allocate(callable, output, frame));
    result = std::move(outputs);
  }

  if (kernel.options().only_inspects) return result;
  const CompiledKernel::Placement placement = kernel.place(arguments_.span(), frame);
  const CompiledKernel::Executable* executable = kernel.find(placement);
  if (!executable) executable = prepare(kernel, placement);
  if (!executable) return result;
  note_writes(callable);
  if (placement.device.is_host() || placement.staged) {
    await([&] { return kernel.run(*executable, placement, frame, nullptr); });
  } else {
    kernel.run(*executable, placement, frame, reader_.stream());
    if (reader_.finish()) executable->backend->raise_report(false);
  }
  return result;
}

void Call::note_writes(const Callable& callable) const {
  const Signature& signature = callable.kernel.signature();
  for (const int at : callable.written) {
    if (!arguments_[at].present) continue;
    if (arguments_[at].tensor.read_only) {
      throw std::invalid_argument(signature.about(signature.slots()[at]) +
                                  "is read-only, but the kernel writes to it");
    }
    reader_.note_write(objects_[at]);
  }
}

nb::object Call::allocate(Callable& callable, int output, Frame frame) {
  const Signature& signature = callable.kernel.signature();
  const Signature::Slot& slot = signature.slots()[output];
  std::vector<int64_t> shape;
  for (const Formula& extent : slot.shape) {
    if (extent(frame) < 0) {
      throw std::invalid_argument(
          cat(signature.about(slot), "would have the size ", extent.expr(), " = ", extent(frame)));
    }
    shape.push_back(extent(frame));
  }
  nb::object tensor = reader_.allocate(
      slot.dtype, shape, !reader_.has_read_any() && callable.kernel.usual_kind() == Machine::Cuda);
  reader_.read(slot, objects_[output] = tensor.ptr(), arguments_[output]);
  signature.bind_output(output, arguments_[output].tensor, frame);
  return tensor;
}

void bind_kernel(nb::module_& module) {
  nb::class_<Options>(module, "Options")
      .def(nb::init<>())
      .def_rw("fast_math", &Options::fast_math)
      .def_rw("exact_float32", &Options::exact_float32)
      .def_rw("warp_specialization", &Options::warp_specialization)
      .def_rw("automatic_barriers", &Options::automatic_barriers)
      .def_rw("foreign_flags", &Options::foreign_flags)
      .def_rw("tma", &Options::tma)
      .def_rw("wgmma", &Options::wgmma)
      .def_rw("persistence", &Options::persistence)
      .def_rw("multicast", &Options::multicast)
      .def("__copy__", [](const Options& self) { return self; })
      .def_rw("overlap", &Options::overlap)
      .def_rw("early_launch", &Options::early_launch)
      .def_rw("widening", &Options::widening)
      .def_rw("race_checks", &Options::race_checks)
      .def_rw("explains", &Options::explains)
      .def_rw("only_inspects", &Options::only_inspects)
      .def_rw("verify", &Options::verify);

  module.def(
      "examine", [](const Function& function, const std::vector<int>& outputs, bool thorough) {
        const Findings findings =
            examine(function, outputs, thorough ? Effort::Thorough : Effort::Usual);
        nb::list result;
        const auto add = [&](const char* property, const Verdict& v) {
          result.append(nb::make_tuple(
              property, std::array{"proved", "unknown", "refuted"}[static_cast<size_t>(v.kind)],
              v.reason, text(v.loc.file()), v.loc.line()));
        };
        add("iterations", findings.iterations_apart);
        add("blocks", findings.blocks_apart);
        add("bounds", findings.in_bounds);
        add("barriers", findings.barriers_open);
        for (const Verdict& v : findings.blank_reads) add("initialization", v);
        if (findings.blank_reads.empty()) add("initialization", findings.initialized);
        return result;
      });

  module.def("build_library", build_library);

  nb::class_<Callable>(module, "Callable")
      .def(
          "__init__",
          [](Callable* self, const Function& function, const std::vector<int>& outputs,
             const std::optional<std::string>& target, const Options& options) {
            const auto machine = target ? std::optional(Machine::parse(*target)) : std::nullopt;
            new (self) Callable(function, outputs, machine, options);
          },
          nb::arg(), nb::arg(), nb::arg().none(), nb::arg())
      .def("__call__", call)
      .def("_precompile", precompile)
      .def("_explanation",
           [](Callable& self) {
             nb::list result;
             for (const auto& [loc, note] : compiling(self.kernel, [&] {
                    return self.kernel.with_variant([](Variant& v) { return v.explanation(); });
                  })) {
               result.append(nb::make_tuple(note, text(loc.file()), loc.line()));
             }
             return result;
           })
      .def("_tiles",
           [](Callable& self) {
             nb::list result;
             for (const Stmt& tile : compiling(self.kernel, [&] {
                    return self.kernel.with_variant([](Variant& v) { return v.tiles(); });
                  }))
               result.append(describe_tile(tile));
             return result;
           })
      .def("_source",
           [](Callable& self) { return inspect(self, [](Variant& v) { return v.source(); }); })
      .def("_lowered",
           [](Callable& self) {
             return inspect(self, [](Variant& v) { return text(v.lowered()); });
           })
      .def("_binary",
           [](Callable& self) {
             const std::string image = inspect(self, [](Variant& v) { return v.binary(); });
             return nb::bytes(image.data(), image.size());
           })
      .def(
          "_configure_simulator",
          [](Callable& self, uint64_t seed, int resident_blocks, int omitted_instruction) {
            self.kernel.configure_simulator({.seed = seed,
                                             .resident_blocks = resident_blocks,
                                             .omitted_instruction = omitted_instruction});
          },
          nb::arg("seed") = sim::Config().seed,
          nb::arg("resident_blocks") = sim::Config().resident_blocks,
          nb::arg("omitted_instruction") = sim::Config().omitted_instruction);
}

}  // namespace tw::python
