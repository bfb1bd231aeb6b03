#include "loops/commands/formulas.h"

#include <charconv>

#include "loops/commands/names.h"

namespace tw::loops {
namespace {

class Parser {
 public:
  Parser(std::string_view text, const std::map<std::string, Expr>& names, DType type)
      : whole_(text), rest_(text), names_(names), type_(type) {}

  Expr formula() {
    constexpr size_t kLongest = 1000;
    if (whole_.size() > kLongest) refuse("a formula has at most ", kLongest, " characters");
    Expr e = sum();
    if (!takes("") || !rest_.empty()) expected("an operator");
    if (!is_affine(e)) refuse("'", whole_, "' is not affine");
    return e;
  }

 private:
  bool takes(std::string_view token) {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  [[noreturn]] void expected(std::string_view what) const {
    refuse("'", whole_, "' needs ", what,
           rest_.empty() ? " at its end" : cat(" before '", rest_, "'"));
  }

  Expr sum() {
    for (Expr e = product();;) {
      const bool adds = takes("+");
      if (!adds && !takes("-")) return e;
      e = binary(adds ? BinaryOp::Add : BinaryOp::Sub, e, product());
    }
  }

  Expr product() {
    for (Expr e = factor();;) {
      const BinaryOp op = takes("*")    ? BinaryOp::Mul
                          : takes("//") ? BinaryOp::Div
                          : takes("%")  ? BinaryOp::Mod
                                        : BinaryOp::Add;
      if (op == BinaryOp::Add) return e;
      const Expr by = factor();
      if (op != BinaryOp::Mul && as_int(by).value_or(0) <= 0)
        refuse("'", whole_, "' may divide by positive numbers only");
      e = binary(op, e, by);
    }
  }

  Expr factor() {
    if (takes("-")) return 0 - factor();
    if (takes("(")) {
      Expr e = sum();
      if (!takes(")")) expected("')'");
      return e;
    }
    const std::string word(rest_.substr(0, rest_.find_first_of(" +-*/%()")));
    int32_t number = 0;
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
    const bool is_number = error == std::errc() && end == word.data() + word.size();
    if (!is_number && !is_name(word)) expected("a name or an int32");
    if (!is_number && !names_.contains(word)) {
      refuse("'", whole_, "' may use only ",
             join(names_, ", ", [](const auto& name) { return name.first; }), ", and not '", word,
             "'");
    }
    rest_.remove_prefix(word.size());
    return is_number ? constant(type_, number) : cast(type_, names_.at(word));
  }

  std::string_view whole_, rest_;
  const std::map<std::string, Expr>& names_;
  DType type_;
};

}  // namespace

std::vector<std::string> parts_of(std::string_view text, std::string_view separator) {
  std::vector<std::string> parts;
  for (size_t start = 0, end = 0; end != std::string_view::npos; start = end + separator.size()) {
    end = text.find(separator, start);
    std::string_view part = text.substr(start, end - start);
    while (part.starts_with(' ')) part.remove_prefix(1);
    while (part.ends_with(' ')) part.remove_suffix(1);
    parts.emplace_back(part);
  }
  return parts;
}

Expr parse_formula(std::string_view text, const std::map<std::string, Expr>& names, DType type) {
  return Parser(text, names, type).formula();
}

}  // namespace tw::loops
