/// The `to_string` of expressions, statements and functions.

#include <algorithm>
#include <array>
#include <charconv>
#include <map>
#include <utility>

#include "ir/parse.h"
#include "ir/syntax.h"
#include "ir/world.h"

namespace tw {
namespace {

using namespace syntax;

std::string digits(double value) {
  std::array<char, 32> buffer{};
  return {buffer.data(), std::to_chars(buffer.begin(), buffer.end(), value).ptr};
}

/// A text on one line, in which no quote or `{}` is left bare.
std::string escaped(std::string_view text) {
  constexpr std::string_view kHex = "0123456789abcdef";
  std::string result;
  for (const char c : text) {
    if (c == '\n') {
      result += "\\n";
    } else if (static_cast<unsigned char>(c) < ' ') {
      result += cat("\\x", kHex[c / 16], kHex[c % 16]);
    } else {
      if (c == '\\' || c == '\'' || (c == '}' && result.ends_with('{'))) result += '\\';
      result += c;
    }
  }
  return result;
}

std::string in_quotes(std::string_view text) { return cat('\'', escaped(text), '\''); }

/// The `io` of ir/syntax.h that writes.
class Printer {
 public:
  /// An expression in a message is only for people: its names are never quoted or declared. A
  /// reader of a whole program is spared what follows from the rest, or hardly matters.
  enum class Audience : uint8_t { Message, Reader, Parser };
  explicit Printer(Audience audience)
      : audience_(audience), is_exact_(audience != Audience::Message) {}

  template <class Ir>
  std::string print(const Ir& ir) {
    write(ir);
    return givens_ + out_;
  }

  template <class... Parts>
  void operator()(const Parts&... parts) {
    (write(parts), ...);
  }

  bool word(std::string_view text, bool wanted = true) {
    if (wanted) out_ += text;
    return wanted;
  }

  template <class T>
  bool setting(std::string_view before, T value, T usual) {
    return word(before, value != usual) && choice(value);
  }

  template <class T>
  bool choice(T value) {
    return word(text(value));
  }

  static bool is_at_element() { return true; }
  bool has_details() const { return audience_ == Audience::Parser; }

  void body(const Stmt& s) {
    out_ += ":\n";
    is_in_signature_ = false;
    ++depth_;
    write(s);
    --depth_;
  }

  void in_line(const Stmt& s) {
    const auto write_as = [&]<class Op>(Op& op) {
      return s.as<Op>() && spell(*this, op = *s.as<Op>());
    };
    ensure(s ? any_kind(write_as) : word("pass"), "a kind of statement is not in ir/syntax.h");
  }

  void clause(std::string_view heading, const Stmt& s) {
    if (!s) return;
    indent();
    word(heading);
    body(s);
  }

 private:
  void indent() { out_.append(2 * depth_, ' '); }

  void write(const Function& function) {
    Function copy = function;
    is_in_signature_ = true;
    spell(*this, copy);
  }

  void write(const Stmt& s) {
    if (const auto* block = s.as<Block>()) {
      for (const Stmt& child : block->stmts) write(child);
      return;
    }
    indent();
    in_line(s);
    word("\n", !out_.ends_with('\n'));
  }

  void write(const Expr& e) {
    if (!e) return write("<none>");
    switch (e.kind()) {
      case ExprKind::IntImm:
        return e.dtype() == DType::I32 ? write(*as_int(e)) : call(text(e.type()), *as_int(e));
      case ExprKind::FloatImm: return write(e.type(), *e.as<FloatImm>());
      case ExprKind::Variable: return use(Var::from(e));
      case ExprKind::Cast: return call(text(e.type()), e.as<Cast>()->value);
      case ExprKind::Bitcast: return call(cat("bitcast_", e.type()), e.as<Bitcast>()->value);
      case ExprKind::Broadcast: return call(text(e.type()), e.as<Broadcast>()->value);
      case ExprKind::Unary: return call(text(e.as<Unary>()->op), e.as<Unary>()->value);
      case ExprKind::Binary: {
        const auto& [op, a, b] = *e.as<Binary>();
        if (is_plain_name(text(op))) return call(text(op), a, ", ", b);
        return call("", a, " ", op, " ", b);
      }
      case ExprKind::Rounded: {
        const auto& [op, rounding, operands] = *e.as<Rounded>();
        return call(cat(op, '_', rounding), operands);
      }
      case ExprKind::Select: {
        const auto& [condition, if_true, if_false] = *e.as<Select>();
        return call("select", condition, ", ", if_true, ", ", if_false);
      }
      case ExprKind::Load: {
        const auto& [buffer, indices] = *e.as<Load>();
        (*this)(buffer, "[", indices, "]");
        setting("x", e.type().lanes, 1);
        return;
      }
      case ExprKind::Address: {
        const auto& [buffer, indices] = *e.as<Address>();
        return (*this)("&", buffer, "[", indices, "]");
      }
    }
  }

  /// A number to which the program gave no type has none here either.
  void write(Type type, const FloatImm& number) {
    const auto& [value, literal] = number;
    if (!literal || !has_details()) return call(text(type), digits(value).c_str());
    const std::string written = digits(*literal);
    word(written);
    word(".0", written.find_first_not_of("-0123456789") == std::string::npos);
  }

  template <class... Parts>
  void call(const std::string& callee, const Parts&... parts) {
    (*this)(callee.c_str(), "(", parts..., ")");
  }

  void write(const Region& region) {
    const auto& [buffer, origin, shape, axes] = region;
    write(buffer);
    if (region.rank() == buffer.rank() && region.is_whole()) return;
    for (int axis = 0; axis < std::ssize(origin); ++axis) {
      (*this)(axis == 0 ? "[" : ", ", origin[axis]);
      if (word(" +: ", std::ranges::count(axes, axis) != 0)) write(region.extent_on(axis));
    }
    write("]");
  }

  void write(const FragmentLayout& layout) {
    (*this)("{[", layout.shape(), "] ", text(layout).c_str(), "}");
  }
  void write(PanelLayout layout) { spell(*this, layout); }
  void write(Modifiers modifiers) { spell(*this, modifiers); }
  void write(PixelWalk walk) { spell(*this, walk); }

  // Names.

  /// Namesakes are numbered in order of appearance.
  const std::string& name(const void* id, const std::string& given) {
    auto [entry, is_new] = names_.try_emplace(id);
    if (is_new) {
      entry->second = is_plain_name(given) || !is_exact_ ? given : in_quotes(given);
      if (const int earlier = uses_[given]++) entry->second += cat('.', earlier);
    }
    return entry->second;
  }
  const std::string& name(const Var& var) { return name(var.id(), var.name()); }
  const std::string& name(const Buffer& buffer) { return name(buffer.id(), buffer->name); }

  static bool is_of_world(const Var& var) { return std::ranges::count(world().all(), var) != 0; }

  /// A dynamic size of int32 is declared by standing in a function's signature.
  bool declares_itself(const Var& var) const {
    return is_in_signature_ && var.type() == DType::I32 && !is_of_world(var);
  }
  static bool declares_itself(const Buffer& /*buffer*/) { return false; }

  /// What is used and not defined is declared in a line of its own, before all else.
  template <class Thing>
  void use(const Thing& thing) {
    if (is_exact_ && !names_.contains(thing.id()) && !declares_itself(thing)) {
      std::string interrupted = std::exchange(out_, "given ");
      declare(thing);
      givens_ += std::exchange(out_, std::move(interrupted)) + '\n';
    }
    word(name(thing));
  }

  void declare(const Var& var) {
    word(cat(name(var), ": ", var.type(), is_of_world(var) ? " of the world" : ""));
  }
  void declare(const Buffer& buffer) {
    word(name(buffer) + ": ");
    BufferInfo info = *buffer;
    spell(*this, info);
  }
  void declare(const Parameter& parameter) {
    std::visit([&](const auto& thing) { declare(thing); }, parameter);
  }
  void declare(const std::vector<Parameter>& parameters) {
    list(parameters, [&](const Parameter& parameter) { declare(parameter); });
  }

  void write(const Var& var) { use(var); }
  void write(const Buffer& buffer) { use(buffer); }
  void write(const Parameter& parameter) {
    std::visit([&](const auto& thing) { use(thing); }, parameter);
  }

  template <class T>
  void write(Declared<T> declared) {
    declare(declared.thing);
  }
  void write(New definition) { word(name(definition.var)); }
  void write(Indices indices) {
    list(indices.vars, [&](const Var& var) { word(name(var)); });
  }
  void write(Implied definition) {
    const std::string& spelling = name(definition.var);
    if (word(definition.before, spelling != definition.usual)) word(spelling);
  }
  void write(Binding binding) {
    word(name(binding.var));
    (*this)(binding.between, binding.value);
  }

  // Texts, numbers and lists.

  void write(const char* fixed) { word(fixed); }
  void write(const std::string& text) { word(in_quotes(text)); }
  void write(Name name) { word(is_plain_name(name.text) ? name.text : in_quotes(name.text)); }
  void write(Format format) { word(cat('\'', join(format.texts, "{}", escaped), '\'')); }

  template <class T>
  requires std::is_integral_v<T> || std::is_enum_v<T>
  void write(T value) { choice(value); }

  template <class T>
  void write(const std::optional<T>& value) {
    write(*value);
  }

  template <class T>
  void write(const std::vector<T>& items) {
    list(items, [&](const T& item) { write(item); });
  }

  template <class T, class Write>
  void list(const std::vector<T>& items, Write write_item) {
    for (const T& item : items) {
      word(", ", &item != items.data());
      write_item(item);
    }
  }

  Audience audience_;
  bool is_exact_;
  bool is_in_signature_ = false;
  std::map<const void*, std::string> names_;
  std::map<std::string, int> uses_;
  std::string givens_, out_;
  size_t depth_ = 0;
};

}  // namespace

std::string to_string(const Expr& e) { return Printer(Printer::Audience::Message).print(e); }
std::string to_string(const Stmt& s) { return Printer(Printer::Audience::Parser).print(s); }
std::string to_string(const Function& f) { return Printer(Printer::Audience::Reader).print(f); }
std::string exact_text(const Function& f) { return Printer(Printer::Audience::Parser).print(f); }

}  // namespace tw
