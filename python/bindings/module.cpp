#include <nanobind/stl/string.h>

#include <optional>
#include <variant>

#include "bindings.h"
#include "runtime/argument.h"
#include "support/error.h"

namespace tw::python {
namespace {

void raise_located(const char* type_name, const LocatedError& error) {
  const nb::object type = nb::module_::import_("tilewright._errors").attr(type_name);
  const SourceLoc& at = error.loc();
  const std::string message = error.what() + (at.known() ? cat(at, ": ").size() : 0);
  const nb::object value = at.known() ? type(message, text(at.file()), at.line()) : type(message);
  PyErr_SetObject(type.ptr(), value.ptr());
}

/// The standard library throws these only at a mistake of ours.
void raise_internal(const std::exception& error) {
  PyErr_SetString(PyExc_RuntimeError, InternalError(error.what()).what());
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const CompileError& error) {
    raise_located("CompileError", error);
  } catch (const KernelFault& error) {
    raise_located("KernelFault", error);
  } catch (const ArgumentTypeError& error) {
    PyErr_SetString(PyExc_TypeError, error.what());
  } catch (const std::out_of_range& error) {
    raise_internal(error);
  } catch (const std::bad_optional_access& error) {
    raise_internal(error);
  } catch (const std::bad_variant_access& error) {
    raise_internal(error);
  }
}

}  // namespace
}  // namespace tw::python

NB_MODULE(_native, module) {
  using namespace tw::python;
  // Kernels in a user's globals may well outlive the module.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  bind_builder(module);
  bind_tile_primitives(module);
  bind_kernel(module);
  bind_primitives(module);
  bind_loops(module);
  bind_comm(module);
  bind_layout(module);
  bind_record(module);
  bind_dispatcher(module);
  bind_host(module);
  bind_ops(module);
  bind_graph(module);
  bind_cost(module);
  bind_text_ir(module);
  bind_environment(module);
}
