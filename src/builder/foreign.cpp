/// The builder's dealings with the world outside a kernel: foreign code, printing and failing.

#include <algorithm>
#include <cctype>

#include "builder/builder.h"
#include "ir/operators.h"

namespace tw {
namespace {

/// Whether a text can be no more than the name of a C++ function, with template arguments.
bool is_function_name(const std::string& name) {
  int depth = 0;
  const bool plain = std::ranges::all_of(name, [&](unsigned char c) {
    depth += c == '<' ? 1 : c == '>' ? -1 : 0;
    const std::string_view others = depth > 0 ? "_:<>, -*" : "_:>";
    return depth >= 0 && c < 128 &&
           (std::isalnum(c) != 0 || others.find(static_cast<char>(c)) != std::string_view::npos);
  });
  return plain && depth == 0 && !name.empty() && std::isdigit(name.front()) == 0;
}

}  // namespace

void Builder::include(std::string source) {
  require_kernel("CUDA source");
  if (std::ranges::count(kernel_.sources, source) == 0)
    kernel_.sources.push_back(std::move(source));
}

Expr Builder::call(const std::string& function, const std::vector<Operand>& arguments,
                   std::optional<DType> result) {
  require_kernel("T.call_extern");
  if (!is_function_name(function)) refuse("'", function, "' is not the name of a function");
  Call op{function, {}};
  for (const auto& argument : arguments) {
    std::visit([&](const auto& given) { require_usable(given); }, argument);
    const auto* view = std::get_if<View>(&argument);
    if (view && view->buffer.in(Scope::Fragment)) {
      refuse("the fragment '", view->buffer->name,
             "' is spread over threads, so it has no address; copy it to a local array or a shared "
             "tile");
    }
    if (view && view->buffer.in(Scope::Shared) && !kernel_.barriers.contains(view->buffer))
      kernel_.escaping.try_emplace(view->buffer, false);
    op.arguments.push_back(view ? address(view->buffer, view->origin) : std::get<Expr>(argument));
  }
  if (result) op.result = allocate("result", *result, Scope::Local, {});
  emit({loc_, op});
  return result ? snapshot("result", load(op.result, {i32(0)})) : Expr();
}

void Builder::print(std::vector<std::string> texts, const std::vector<Expr>& values) {
  require_kernel("T.print");
  ensure(texts.size() == values.size() + 1, "a line with texts and values that do not alternate");
  Print op{std::move(texts)};
  for (const Expr& value : values) {
    require_usable(value);
    const DType type = value.dtype();
    op.values.push_back(cast(is_float(type)      ? DType::F64
                             : is_unsigned(type) ? DType::U64
                                                 : DType::I64,
                             value));
  }
  emit({loc_, op});
}

void Builder::fail(const std::string& message) {
  require_kernel("an assertion on run-time values");
  emit({loc_, Print{{message}, {}, true}});
}

void Builder::report(const std::string& message) {
  require_kernel("a check of run-time values");
  emit({SourceLoc(), Print{.texts = {message}, .fails = true, .goes_on = true}});
}

}  // namespace tw
