#pragma once

#include <functional>
#include <map>

#include "ir/stmt.h"

namespace tw {

/// Gathers the C of an exported library's host code. No name of the user's becomes an identifier.
class CWriter {
 public:
  template <class... Parts>
  void line(const Parts&... parts) {
    text_ += cat(std::string(2 * depth_, ' '), parts..., '\n');
  }

  /// Writes `head {`, what `inside` writes, and `}`.
  void braces(const std::string& head, const std::function<void()>& inside);

  /// A new identifier, which from now on stands for the variable or buffer with this id.
  std::string declare(const void* id);
  const std::string& name_of(const void* id) const { return names_.at(id); }

  /// An int64_t with the value of an integer expression. What Formula refuses fails the `call`.
  std::string value(const Expr& e) const;

  /// The values between braces, and as an array.
  std::string list(const std::vector<Expr>& values) const;
  std::string array(const std::vector<Expr>& values) const { return "(int64_t[])" + list(values); }

  const std::string& text() const { return text_; }

 private:
  std::string unary(const Expr& e, const Unary& op) const;
  std::string binary(const Expr& e, const Binary& op) const;

  std::string text_;
  size_t depth_ = 0;
  std::map<const void*, std::string> names_;
  int declared_ = 0;
};

/// The type in which C passes a scalar. A float that C lacks goes as its bits.
std::string c_type(DType dtype);

}  // namespace tw
