#pragma once

#include <string_view>

#include "ir/function.h"

/// Reads back what `to_string` prints; ir/syntax.h has the forms.
///
/// Lines of `given name: type` come first, and declare what the rest uses and does not define. `#`
/// starts a comment. Text has no places of its own, so each statement is laid at its line of
/// `file`, as is a CompileError. Variables and buffers are created in the order of the text.
/// Nothing checks more than the types of expressions: that is for `verify`.
namespace tw {

/// With the two details that `to_string` leaves out of a function: a literal's further digits, and
/// which loops spell out tile operations. Stored tuning records are found by the text without them.
std::string exact_text(const Function& function);

Function parse_function(std::string_view text, std::string_view file);
Stmt parse_statement(std::string_view text, std::string_view file);

}  // namespace tw
