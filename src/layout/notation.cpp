#include "layout/notation.h"

#include <charconv>

namespace tw::algebra {
namespace {

class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text), rest_(text) {}

  template <class T>
  T whole(T (Parser::*rule)()) {
    T result = (this->*rule)();
    skip_spaces();
    if (!rest_.empty()) expected("the end");
    return result;
  }

  IntTree int_tree() {
    return tree<int64_t>("(", ")", [&] { return integer(); });
  }

  Coordinate coordinate() {
    return tree<std::optional<int64_t>>(
        "(", ")", [&] { return is_open() ? std::nullopt : std::optional(integer()); });
  }

  Layout layout() {
    const IntTree extents = int_tree();
    return accept(":") ? make_layout(extents, int_tree()) : make_layout(extents);
  }

  Tiler tiler() {
    return tree<std::optional<Layout>>(
        "<", ">", [&] { return is_open() ? std::nullopt : std::optional(layout()); });
  }

  Swizzle swizzle() {
    const int64_t bits = integer_after("Sw<");
    const int64_t base = integer_after(",");
    const int64_t shift = integer_after(",");
    require(">");
    return {bits, base, shift};
  }

  SwizzledLayout swizzled_layout() {
    const Swizzle outer = swizzle();
    const int64_t offset = integer_after("o");
    require("o");
    return {outer, offset, layout()};
  }

 private:
  static constexpr int kMaxDepth = 64;

  template <class Leaf, class F>
  Tree<Leaf> tree(std::string_view open, std::string_view close, F leaf, int depth = 0) {
    if (!accept(open)) return leaf();
    if (depth == kMaxDepth) expected(cat("at most ", kMaxDepth, " levels of nesting"));
    std::vector<Tree<Leaf>> members;
    while (!accept(close)) {
      if (!members.empty() && !accept(",")) expected(cat("',' or '", close, "'"));
      members.push_back(tree<Leaf>(open, close, leaf, depth + 1));
    }
    return Tree<Leaf>::tuple(std::move(members));
  }

  /// CuTe also puts an underscore before a static integer.
  bool is_open() { return accept("_") && rest_.find_first_of("-0123456789") != 0; }

  int64_t integer() {
    accept("_");
    int64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc()) expected("an int64");
    rest_.remove_prefix(end - rest_.data());
    return value;
  }

  int64_t integer_after(std::string_view token) {
    require(token);
    return integer();
  }

  void skip_spaces() {
    while (rest_.find_first_of(" \t\n") == 0) rest_.remove_prefix(1);
  }

  bool accept(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void require(std::string_view token) {
    if (!accept(token)) expected(cat("'", token, "'"));
  }

  [[noreturn]] void expected(std::string_view what) const {
    refuse("expected ", what, " at column ", text_.size() - rest_.size() + 1, " of '", text_, "'");
  }

  std::string_view text_, rest_;
};

}  // namespace

IntTree parse_int_tree(std::string_view text) { return Parser(text).whole(&Parser::int_tree); }
Coordinate parse_coordinate(std::string_view text) {
  return Parser(text).whole(&Parser::coordinate);
}
Layout parse_layout(std::string_view text) { return Parser(text).whole(&Parser::layout); }
Tiler parse_tiler(std::string_view text) { return Parser(text).whole(&Parser::tiler); }
Swizzle parse_swizzle(std::string_view text) { return Parser(text).whole(&Parser::swizzle); }
SwizzledLayout parse_swizzled_layout(std::string_view text) {
  return Parser(text).whole(&Parser::swizzled_layout);
}

std::string to_string(const IntTree& tree) {
  return tree.leaf() != nullptr ? cat(*tree.leaf()) : cat('(', join(tree.modes(), ","), ')');
}

std::string to_string(const Coordinate& coordinate) {
  const auto* leaf = coordinate.leaf();
  if (leaf == nullptr) return cat('(', join(coordinate.modes(), ","), ')');
  return leaf->has_value() ? cat(**leaf) : "_";
}

std::string to_string(const Mode& mode) { return cat(mode.extent(), ':', mode.stride()); }
std::string to_string(const Layout& layout) { return cat(shape(layout), ':', stride(layout)); }

std::string to_string(const Tiler& tiler) {
  const auto* leaf = tiler.leaf();
  if (leaf == nullptr) return cat('<', join(tiler.modes(), ","), '>');
  return leaf->has_value() ? cat(**leaf) : "_";
}

std::string to_string(const SwizzledLayout& swizzled) {
  return cat(swizzled.swizzle, " o ", swizzled.offset, " o ", swizzled.layout);
}

}  // namespace tw::algebra
