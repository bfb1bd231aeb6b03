/// The IR as text, for the tests.

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "analysis/verify.h"
#include "bindings.h"
#include "ir/parse.h"

namespace tw::python {

void bind_text_ir(nb::module_& module) {
  module.def("exact_text", exact_text);
  module.def("parse_function", parse_function);
  module.def("reprint_statement", [](std::string_view text, std::string_view file, bool is_flat) {
    const Stmt s = parse_statement(text, file);
    verify(s, is_flat ? Indexing::Flat : Indexing::ByAxis);
    return to_string(s);
  });
}

}  // namespace tw::python
