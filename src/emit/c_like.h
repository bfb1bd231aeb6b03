#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "emit/format.h"
#include "ir/function.h"

namespace tw {

/// Prints thread-level code in what C and CUDA C++ have in common. A dialect supplies the rest.
/// A narrow float is printed as its bits, with functions to convert it.
class CLikePrinter {
 public:
  virtual ~CLikePrinter() = default;

  /// A whole source file, for all launches of a function.
  std::string print(const Function& lowered);

  /// The user's line for each line of that file; unknown for those above the kernels.
  std::vector<SourceLoc> origins() const;

 protected:
  /// A piece of an expression, and how tightly it binds: as C's operators do, tightest first.
  enum class Binding : uint8_t {
    Atom,
    Prefix,
    Product,
    Sum,
    Shift,
    Comparison,
    Bitwise,
    Logical,
    Choice
  };
  struct Text {
    std::string text;
    Binding binding = Binding::Atom;
  };

  virtual std::string preamble() const = 0;
  virtual void print_launch(const Launch& launch) = 0;
  virtual std::string vector_type(Type type) = 0;
  virtual std::string local_array(const std::string& declarator) const = 0;
  virtual std::string loop_pragma(const For& loop) const = 0;

  /// The name of a function of one or two floats that C's library calls `name` for doubles.
  virtual std::string math_function(std::string_view name, DType dtype) = 0;

  /// The name of the function from a narrow float to float32, or back.
  virtual std::string conversion(Type from, Type to) = 0;

  /// The name of the function from float32 or float64 to an integer of 32 or 64 bits.
  virtual std::string truncation(DType from, DType to);

  /// The name of the function that computes an operation; empty if the plain one is to serve.
  virtual std::string rounding(const Rounded& op);
  /// Statements that return `a * b + c` of a narrow float, where the machine has that.
  virtual std::string own_narrow_fma(DType /*dtype*/) { return {}; }

  /// How to begin the definition of a helper function.
  virtual std::string_view helper_prefix() const = 0;

  /// The body of a function that updates `*place` by `value`, and for a swap `expected`, and
  /// returns the old element.
  virtual std::string atomic_body(const Update& op) = 0;
  /// The names of a function that counts set bits, and of one like printf.
  virtual std::string popcount(DType dtype) = 0;
  virtual std::string output_function() = 0;
  /// The user's source, as it is to stand before the kernels.
  virtual std::string foreign_source(const std::string& /*source*/) { return {}; }

  virtual Text print_broadcast(const Expr& e) = 0;
  virtual Text print_load(const Load& op, Type type);
  virtual Text print_select(const Select& op);
  /// An address is an integer, whose arithmetic counts bytes, unless a function takes it as it is.
  virtual Text print_address(const Address& op);
  std::string pointer(const Address& op);
  virtual std::string argument(const Expr& e);
  virtual void print_instruction(const Instruction& op);
  virtual void print_store(const Store& op);
  virtual void print_update(const Update& op);
  virtual void print_after(const Stmt& /*s*/) {}
  virtual void print_call(const Call& op);
  /// `link` is null unless the failure is one of communication.
  virtual void print_failure(const std::string& message, const Expr& link) = 0;
  /// By default, a failure like any other.
  virtual void print_report(const Stmt& report);
  virtual void declare_shared(const Allocate& op);

  std::string print(const Expr& e) { return expression(e).text; }
  std::string operand(const Expr& e, Binding loosest);
  void print(const Stmt& s);
  std::string type_name(Type type);

  /// Gives a variable or buffer an identifier, as near to its name as is safe, until the end of the
  /// current braces.
  const std::string& declare(const void* id, std::string_view name);
  const std::string& name_of(const void* id) const;

  /// An expression that combines the C variables `old` and `value`; and a function that keeps bits.
  std::string combination(const Update& op);
  std::string reinterpret(Type from, Type to);

  /// The name of a function that makes an update of one element, given its place and the value.
  std::string atomic_function(const Update& op);

  /// Adds a definition above the kernels unless one of this name is there, and returns the name.
  std::string helper(const std::string& name, const std::function<std::string()>& definition);

  template <class... Values>
  void line(fmt::format_string<Values...> format, Values&&... values) {
    body_.append(2 * depth_, ' ');
    body_ += fmt::format(format, std::forward<Values>(values)...) + '\n';
  }

  /// Prints `head {`, what `inside` prints, and `}`.
  void braces(const std::string& head, const std::function<void()>& inside);

 private:
  Text expression(const Expr& e);
  Text print_constant(const Expr& e);
  Text print_cast(DType to, const Expr& value);
  Text print_unary(const Unary& op);
  Text print_binary(const Binary& op);
  Text narrowed(DType dtype, const Text& wide);
  std::string element(const Buffer& buffer, const Expr& offset, int lanes, bool writes);
  void print_loop(const For& loop);
  void print_output(const Print& op);

  std::string helpers_, sources_, body_;
  std::string head_;                   ///< All that is printed above `body_`.
  std::map<size_t, SourceLoc> marks_;  ///< By where in `body_` their statements start.
  std::set<std::string> defined_;
  std::map<const void*, std::string> names_;
  std::set<std::string> taken_;
  std::vector<std::string> in_scope_;
  size_t depth_ = 0;
};

}  // namespace tw
