#include "ir/parse_cursor.h"

#include <algorithm>
#include <cstdlib>

#include "ir/syntax.h"

namespace tw::syntax {
namespace {

constexpr std::string_view kSpaces = " \r", kDigits = "0123456789";

/// The length of the run of these characters from a place.
size_t run_of(std::string_view characters, std::string_view text, size_t from = 0) {
  return std::min(text.find_first_not_of(characters, from), text.size()) - from;
}

std::string_view first_word(std::string_view text) {
  return text.substr(0, std::ranges::find_if_not(text, is_name_character) - text.begin());
}

}  // namespace

Cursor::Cursor(std::string_view text, std::string_view file) : file_(file), later_lines_(text) {
  next_line();
}

void Cursor::next_line() {
  do {
    ++line_;
    rest_ = later_lines_.substr(0, later_lines_.find('\n'));
    later_lines_.remove_prefix(std::min(rest_.size() + 1, later_lines_.size()));
    indent_ = run_of(kSpaces, rest_);
    rest_ = ahead();
  } while (rest_.empty() && !later_lines_.empty());
}

void Cursor::end_line() {
  if (!ahead().empty()) expected("the end of the line");
  next_line();
}

std::string_view Cursor::ahead() const {
  const std::string_view text = rest_.substr(run_of(kSpaces, rest_));
  return text.starts_with('#') ? std::string_view() : text;
}

std::string_view Cursor::take(size_t count) {
  const std::string_view text = ahead();
  rest_ = text.substr(count);
  return text.substr(0, count);
}

bool Cursor::accept(std::string_view text) {
  return attempt([&] {
    while (text.remove_prefix(run_of(kSpaces, text)), !text.empty()) {
      const std::string_view word = first_word(text);
      const std::string_view token = word.empty() ? text.substr(0, 1) : word;
      if (word.empty() ? !ahead().starts_with(token) : peek_word() != token) return false;
      text.remove_prefix(take(token.size()).size());
    }
    return true;
  });
}

bool Cursor::accept_suffix(char c) {
  if (!rest_.starts_with(c)) return false;
  rest_.remove_prefix(1);
  return true;
}

std::string_view Cursor::peek_word() const { return first_word(ahead()); }

bool Cursor::is_at_closing_bracket() const { return ahead().find_first_of(")]") == 0; }

bool Cursor::is_before(char bracket) const {
  if (peek_word().empty() && !ahead().starts_with('\'')) return false;
  Cursor after = *this;
  after.name();
  if (bracket == '[' && after.accept_suffix('.')) after.signed_digits();
  return after.accept_suffix(bracket);
}

std::string_view Cursor::word_or_symbol() {
  const size_t letters = peek_word().size();
  return take(letters != 0 ? letters : run_of("+-*/%&|^<>=!", ahead()));
}

std::string_view Cursor::signed_digits() {
  const size_t sign = ahead().starts_with('-') ? 1 : 0;
  return take(sign + run_of(kDigits, ahead(), sign));
}

std::string_view Cursor::number() {
  const std::string_view text = ahead();
  const size_t sign = text.starts_with('-') ? 1 : 0;
  const std::string_view word = first_word(text.substr(sign));
  if (word == "inf" || word == "nan") return take(sign + word.size());
  return run_of(kDigits, text, sign) == 0 ? "" : take(run_of("0123456789.e+-", text));
}

double Cursor::to_real(std::string_view number) const {
  const std::string text(number);
  char* stop = nullptr;
  const double value = std::strtod(text.c_str(), &stop);
  if (*stop != '\0') fail(number, " is no number");
  return value;
}

std::string Cursor::name() {
  if (ahead().starts_with('\'')) return join(quotation(), "{}");
  if (peek_word().empty()) expected("a name");
  return std::string(take(peek_word().size()));
}

std::vector<std::string> Cursor::quotation() {
  if (!accept("'")) expected("text in quotes");
  std::vector<std::string> parts(1);
  while (!accept_suffix('\'')) {
    if (rest_.empty()) fail("the quote is not closed");
    if (rest_.starts_with("{}")) {
      parts.emplace_back();
      rest_.remove_prefix(2);
    } else {
      parts.back() += next_character();
    }
  }
  return parts;
}

char Cursor::next_character() {
  const bool is_escaped = rest_.size() > 1 && accept_suffix('\\');
  const char c = rest_.front();
  rest_.remove_prefix(1);
  if (is_escaped && c == 'n') return '\n';
  if (!is_escaped || c != 'x') return c;
  const auto code = to_integer<uint8_t>(rest_.substr(0, 2), 16);
  if (!code || rest_.size() < 2) expected("two hexadecimal digits");
  rest_.remove_prefix(2);
  return static_cast<char>(*code);
}

void Cursor::expected(std::string_view what) const {
  fail("expected ", what, ", not ",
       ahead().empty() ? "the end of the line" : cat('\'', ahead(), '\''));
}

}  // namespace tw::syntax
