#include "ir/parse.h"

#include <map>
#include <set>
#include <utility>

#include "ir/parse_cursor.h"
#include "ir/syntax.h"
#include "ir/world.h"

namespace tw {
namespace {

using namespace syntax;

constexpr DType last_of(DType) { return DType::TensorMap; }
constexpr Scope last_of(Scope) { return Scope::Local; }
constexpr Reach last_of(Reach) { return Reach::System; }
constexpr Opcode last_of(Opcode) { return kLastOpcode; }
constexpr UnaryOp last_of(UnaryOp) { return UnaryOp::Erf; }
constexpr BinaryOp last_of(BinaryOp) { return BinaryOp::Le; }
constexpr RoundedOp last_of(RoundedOp) { return RoundedOp::Cos; }
constexpr Rounding last_of(Rounding) { return Rounding::Roughly; }

/// The value of an enum that prints so.
template <class Enum>
std::optional<Enum> named(std::string_view name) {
  for (int i = 0; i <= static_cast<int>(last_of(Enum())); ++i) {
    if (to_string(static_cast<Enum>(i)) == name) return static_cast<Enum>(i);
  }
  return std::nullopt;
}

std::optional<Type> type_named(std::string_view name) {
  if (const auto scalar = named<DType>(name)) return *scalar;
  const size_t x = name.rfind('x');
  if (x == std::string_view::npos) return std::nullopt;
  const auto element = named<DType>(name.substr(0, x));
  const auto lanes = to_integer<int>(name.substr(x + 1));
  return element && lanes > 1 ? std::optional(Type(*element, *lanes)) : std::nullopt;
}

/// The `io` of ir/syntax.h that reads.
class Parser {
 public:
  Parser(std::string_view text, std::string_view file) : in_(text, file) {}

  /// The IR's constructors blame the compiler for what they refuse, but here the text is at fault.
  template <class Ir>
  Ir parse() try {
    while (!in_.is_before('[') && word("given ")) {
      given_.insert(declaration());
      in_.end_line();
    }
    Ir ir;
    read(ir);
    if (!in_.is_at_end()) in_.fail("this line is indented like no block around it");
    return ir;
  } catch (const InternalError& error) {
    const std::string_view message = error.what();
    in_.fail(message.substr(message.find(": ") + 2));
  }

  template <class... Parts>
  void operator()(Parts&&... parts) {
    (read(parts), ...);
  }

  bool word(std::string_view text, bool /*wanted*/ = true) { return in_.accept(text); }

  template <class T>
  bool setting(std::string_view before, T& field, T /*usual*/) {
    return in_.attempt([&] { return word(before) && choice(field); });
  }

  template <class T>
  bool choice(T& field) {
    return in_.attempt([&] {
      std::optional<T> value;
      if constexpr (std::is_enum_v<T>) {
        value = named<T>(in_.word_or_symbol());
      } else {
        value = to_integer<T>(in_.signed_digits());
      }
      field = value.value_or(field);
      return value.has_value();
    });
  }

  bool is_at_element() { return in_.is_before('['); }
  static bool has_details() { return true; }

  void body(Stmt& s) {
    read(":");
    in_.end_line();
    is_in_signature_ = false;
    if (in_.is_at_end() || in_.indent() <= indent_) in_.fail("expected an indented statement");
    read(s);
  }

  void in_line(Stmt& s) {
    const SourceLoc loc = in_.loc();
    const auto read_as = [&](auto& op) {
      if (in_.attempt([&] { return spell(*this, op); })) s = {loc, std::move(op)};
      return static_cast<bool>(s);
    };
    if (!any_kind(read_as) && !word("pass")) in_.expected("a statement");
  }

  void clause(std::string_view heading, Stmt& s) {
    if (in_.indent() == indent_ && !is_at_element() && word(heading)) body(s);
  }

 private:
  void read(Function& function) {
    function.loc = in_.loc();
    indent_ = in_.indent();
    is_in_signature_ = true;
    spell(*this, function);
  }

  /// All the statements that are indented like the next.
  void read(Stmt& s) {
    const size_t outer = std::exchange(indent_, in_.indent());
    std::vector<Stmt> stmts;
    while (!in_.is_at_end() && in_.indent() == indent_) stmts.push_back(statement());
    indent_ = outer;
    s = block(stmts);
  }

  Stmt statement() {
    const SourceLoc loc = in_.loc();
    Stmt s;
    in_line(s);
    if (in_.loc().line() == loc.line()) in_.end_line();
    return s;
  }

  // Expressions.

  void read(Expr& e) { e = expression(); }

  Expr expression() {
    if (word("(")) {
      Expr a, b;
      BinaryOp op{};
      (*this)(a, op, b, ")");
      return binary(op, a, b);
    }
    if (word("&")) {
      auto [buffer, indices] = element();
      return address(buffer, std::move(indices));
    }
    if (const std::string_view number = in_.number(); !number.empty()) {
      if (const auto whole = to_integer<int32_t>(number)) return i32(*whole);
      if (to_integer<int64_t>(number)) in_.fail(number, " does not fit int32");
      return float_literal(in_.to_real(number));
    }
    if (is_at_element()) {
      auto [buffer, indices] = element();
      const auto lanes = in_.accept_suffix('x') ? take<int>() : 1;
      return load(buffer, std::move(indices), lanes);
    }
    return in_.is_before('(') ? call() : take<Var>();
  }

  std::pair<Buffer, std::vector<Expr>> element() {
    std::pair<Buffer, std::vector<Expr>> result;
    (*this)(result.first, "[", result.second, "]");
    return result;
  }

  Expr call() {
    const std::string callee = in_.name();
    const auto type = type_named(callee);
    read("(");
    if (const Expr number = type && type->lanes == 1 ? constant_of(type->element) : Expr()) {
      read(")");
      return number;
    }
    std::vector<Expr> x;
    (*this)(x, ")");
    if (const Expr result = type && x.size() == 1 ? convert(*type, x[0]) : apply(callee, x))
      return result;
    in_.fail("there is no '", callee, "' of ", x.size(), " operands");
  }

  /// Null if what follows is no number of this type.
  Expr constant_of(DType type) {
    Expr result;
    in_.attempt([&] {
      const std::string_view number = in_.number();
      if (is_float(type) && !number.empty()) {
        result = float_constant(type, in_.to_real(number));
      } else if (const auto whole = to_integer<int64_t>(number)) {
        result = constant(type, *whole);
      }
      return static_cast<bool>(result);
    });
    return result;
  }

  static Expr convert(Type type, const Expr& value) {
    const Expr converted = cast(type.element, value);
    return value.type().lanes == 1 ? broadcast(converted, type.lanes) : converted;
  }

  /// Null if there is no such operation.
  static Expr apply(std::string_view callee, const std::vector<Expr>& x) {
    if (callee == "select" && x.size() == 3) return select(x[0], x[1], x[2]);
    if (const auto op = named<UnaryOp>(callee); op && x.size() == 1) return unary(*op, x[0]);
    if (const auto op = named<BinaryOp>(callee); op && x.size() == 2)
      return binary(*op, x[0], x[1]);
    const size_t gap = callee.find('_');
    if (gap == std::string_view::npos || x.empty()) return {};
    const std::string_view first = callee.substr(0, gap), second = callee.substr(gap + 1);
    if (const auto type = type_named(second); type && first == "bitcast" && x.size() == 1)
      return bitcast(type->element, x[0]);
    const auto op = named<RoundedOp>(first);
    const auto rounding = named<Rounding>(second);
    return op && rounding ? rounded(*op, *rounding, x) : Expr();
  }

  // Regions and layouts.

  void read(Region& region) {
    read(region.buffer);
    if (!in_.accept_suffix('[')) {
      region = Region::whole(region.buffer);
      return;
    }
    list([&] {
      region.origin.push_back(expression());
      if (!word(" +: ")) return;
      region.shape.push_back(take<int64_t>());
      region.axes.push_back(static_cast<int>(region.origin.size()) - 1);
    });
    read("]");
    if (std::ssize(region.origin) != region.buffer.rank())
      in_.fail("'", region.buffer->name, "' has ", region.buffer.rank(), " axes");
  }

  void read(std::optional<FragmentLayout>& layout) {
    std::vector<int64_t> shape;
    (*this)("{[", shape, "] threads ");
    std::vector<Digit> threads = digits(shape.size());
    read(" slots ");
    layout.emplace(shape, std::move(threads), digits(shape.size()));
    read("}");
  }

  /// As in `(4,8):(2@1,0)`.
  std::vector<Digit> digits(size_t rank) {
    std::vector<int64_t> extents;
    (*this)("(", extents, "):(");
    std::vector<Digit> result;
    for (const int64_t extent : extents) {
      if (!result.empty()) read(",");
      Digit& digit = result.emplace_back(Digit{extent});
      read(digit.stride);
      if (!word("@")) continue;
      read(digit.axis);
      if (static_cast<size_t>(digit.axis) >= rank) in_.fail("the layout has no axis ", digit.axis);
    }
    read(")");
    return result;
  }

  void read(PanelLayout& layout) { spell(*this, layout); }
  void read(Modifiers& modifiers) { spell(*this, modifiers); }
  void read(PixelWalk& walk) { spell(*this, walk); }

  // Names.

  /// A name, and its number among namesakes.
  using Spelling = std::pair<std::string, int>;

  Spelling spelling() {
    std::string name = in_.name();
    return {std::move(name), in_.accept_suffix('.') ? take<int>() : 0};
  }

  /// A name means its latest definition. One that was given may be defined once, as the same thing.
  template <class Thing>
  Thing define(const Spelling& name, const Thing& thing) {
    const auto* given = given_.erase(name) != 0 ? std::get_if<Thing>(&things_.at(name)) : nullptr;
    return given ? *given : std::get<Thing>(things_[name] = thing);
  }
  Var define_variable(const Spelling& name, Type type) {
    return define(name, Var(name.first, type));
  }

  Spelling declaration() {
    Spelling name = spelling();
    read(":");
    if (const auto type = type_named(in_.peek_word())) {
      in_.name();
      define(name, word(" of the world") ? of_world(name.first) : Var(name.first, *type));
    } else {
      BufferInfo info{name.first, {}, {}, {}};
      spell(*this, info);
      define(name, Buffer(std::move(info)));
    }
    return name;
  }

  Var of_world(const std::string& name) const {
    for (const Var& var : world().all()) {
      if (var.name() == name) return var;
    }
    in_.fail("the world has no '", name, "'");
  }

  void read(Parameter& thing) {
    const Spelling name = spelling();
    if (is_in_signature_ && !things_.contains(name)) {
      define_variable(name, DType::I32);
      given_.insert(name);
    }
    const auto found = things_.find(name);
    if (found == things_.end()) in_.fail("'", name.first, "' is not defined");
    thing = found->second;
  }

  template <class Thing>
  Thing as(const Parameter& thing) const {
    if (const auto* wanted = std::get_if<Thing>(&thing)) return *wanted;
    if (const auto* var = std::get_if<Var>(&thing)) in_.fail("'", var->name(), "' is no buffer");
    in_.fail("'", std::get<Buffer>(thing)->name, "' is no variable");
  }

  void read(Var& var) { var = as<Var>(take<Parameter>()); }
  void read(Buffer& buffer) { buffer = as<Buffer>(take<Parameter>()); }

  void read(Declared<Buffer> declared) { declared.thing = as<Buffer>(things_.at(declaration())); }
  void read(Declared<std::vector<Parameter>> declared) {
    list([&] { declared.thing.push_back(things_.at(declaration())); });
  }
  void read(New definition) { definition.var = define_variable(spelling(), definition.type); }
  void read(Indices indices) {
    if (Cursor(in_).accept("in (")) return;
    list([&] { indices.vars.push_back(define_variable(spelling(), DType::I32)); });
  }
  void read(Implied definition) {
    const Spelling name = word(definition.before) ? spelling() : Spelling(definition.usual, 0);
    definition.var = define_variable(name, DType::I32);
  }
  void read(Binding binding) {
    const Spelling name = spelling();
    (*this)(binding.between, binding.value);
    binding.var = define_variable(name, binding.value.type());
  }

  // Texts, numbers and lists.

  void read(const char* fixed) {
    if (!word(fixed)) in_.expected(cat('\'', fixed, '\''));
  }
  void read(std::string& text) { text = join(in_.quotation(), "{}"); }
  void read(Name name) { name.text = in_.name(); }
  void read(Format format) { format.texts = in_.quotation(); }

  template <class T>
  requires std::is_integral_v<T> || std::is_enum_v<T>
  void read(T& value) {
    if (!choice(value))
      in_.expected(std::is_enum_v<T> ? "a type, a scope or an operator" : "a number");
  }

  template <class T>
  void read(std::optional<T>& value) {
    read(value.emplace());
  }

  template <class T>
  void read(std::vector<T>& items) {
    list([&] { read(items.emplace_back()); });
  }

  template <class Read>
  void list(Read read_item) {
    if (in_.is_at_closing_bracket()) return;
    do {
      read_item();
    } while (word(","));
  }

  template <class T>
  T take() {
    T value{};
    read(value);
    return value;
  }

  Cursor in_;
  size_t indent_ = 0;  ///< That of the statement being read.
  bool is_in_signature_ = false;
  std::map<Spelling, Parameter> things_;
  std::set<Spelling> given_;
};

}  // namespace

Function parse_function(std::string_view text, std::string_view file) {
  return Parser(text, file).parse<Function>();
}

Stmt parse_statement(std::string_view text, std::string_view file) {
  return Parser(text, file).parse<Stmt>();
}

}  // namespace tw
