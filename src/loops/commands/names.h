#pragma once

#include "loops/nest/nest.h"

/// From the names in a command to the parts of a nest, and back to its text.
namespace tw::loops {

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  throw std::invalid_argument(cat(parts...));
}

/// Letters, digits and underscores, of any script, and not starting with a digit.
bool is_name(std::string_view word);

size_t statement_named(const Nest& nest, std::string_view name);
Buffer buffer_named(const Nest& nest, const std::string& name);
Buffer temporary_named(const Nest& nest, const std::string& name);

/// Some nested loops: the body of the innermost, and the depth of each.
struct Chain {
  Span body;
  std::vector<size_t> depths;

  size_t top() const;
};

/// Visits each place where loops of these names are nested, of which there must be one. The visit
/// may change loops, but must not move statements.
void for_each_chain(const Nest& nest, const std::vector<std::string>& names,
                    const std::function<void(const Chain&)>& visit);

/// The bodies of the loops of a name, and of two loops that are each the only one of theirs.
std::vector<Span> loops_named(const Nest& nest, const std::string& name);
std::pair<Span, Span> two_loops(const Nest& nest, const std::string& first,
                                const std::string& second);

/// "S1.i".
inline std::string qualified(const Statement& s, std::string_view loop) {
  return cat(s.name, '.', loop);
}
inline std::string qualified(const Statement& s, size_t depth) {
  return qualified(s, s.loops[depth].var.name());
}

/// Arguments as Python spells them.
std::string spelled(const std::string& word);
inline std::string spelled(int64_t number) { return text(number); }

template <class T>
std::string spelled(const std::vector<T>& all) {
  return join(all, ", ", [](const T& one) { return spelled(one); });
}

template <class... Arguments>
std::string call(std::string_view command, const Arguments&... arguments) {
  return cat(command, '(', join(std::vector<std::string>{spelled(arguments)...}), ')');
}

}  // namespace tw::loops
