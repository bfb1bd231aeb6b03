#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/error.h"

namespace tw::syntax {

/// The number that the whole text spells, if it fits.
template <class T>
std::optional<T> to_integer(std::string_view text, int base = 10) {
  T value{};
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value, base);
  return error == std::errc() && stop == end ? std::optional(value) : std::nullopt;
}

/// A place in the text of the IR. It passes over spaces, comments and blank lines, but leaves a
/// line only by `end_line`.
class Cursor {
 public:
  Cursor(std::string_view text, std::string_view file);

  SourceLoc loc() const { return {file_, line_}; }
  size_t indent() const { return indent_; }
  bool is_at_end() const { return rest_.empty() && later_lines_.empty(); }
  void end_line();

  /// Moves past the text if it is next. Spaces do not matter, but words must be whole.
  bool accept(std::string_view text);
  /// Moves past a character that follows without a space.
  bool accept_suffix(char c);

  /// Goes back within the line, unless `read` returns true.
  template <class Read>
  bool attempt(Read read) {
    const std::string_view before = rest_;
    if (read()) return true;
    rest_ = before;
    return false;
  }

  // These look ahead.
  std::string_view peek_word() const;
  bool is_at_closing_bracket() const;
  /// Whether a name is next, with the bracket right after it.
  bool is_before(char bracket) const;

  // These give nothing if something else is next.
  std::string_view word_or_symbol();
  std::string_view signed_digits();
  std::string_view number();

  /// A word, or any text in quotes.
  std::string name();
  /// The parts between the `{}` of a text in quotes.
  std::vector<std::string> quotation();
  double to_real(std::string_view number) const;

  template <class... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    throw CompileError(loc(), parts...);
  }
  [[noreturn]] void expected(std::string_view what) const;

 private:
  void next_line();
  std::string_view ahead() const;
  std::string_view take(size_t count);
  char next_character();

  std::string_view file_, rest_, later_lines_;
  int line_ = 0;
  size_t indent_ = 0;
};

}  // namespace tw::syntax
