#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

/// CuTe's algebra of layouts; docs/layouts.md has the definitions. Whatever has no right answer is
/// an ArgumentError.

namespace tilewright {
struct Bridge;
}

namespace tilewright::layout {

/// A number, or a tuple of trees in braces: `{2, {3, 4}}`. `{4}` is a tuple of one.
class Tree {
 public:
  template <std::integral Integer>
  Tree(Integer value) : value_(value), is_tuple_(false) {}
  Tree(std::initializer_list<Tree> members) : members_(members) {}
  explicit Tree(std::vector<Tree> members) : members_(std::move(members)) {}

  bool is_tuple() const { return is_tuple_; }
  int64_t value() const { return value_; }
  const std::vector<Tree>& members() const { return members_; }
  bool operator==(const Tree&) const = default;

 private:
  int64_t value_ = 0;
  std::vector<Tree> members_;
  bool is_tuple_ = true;
};

/// In the coordinate of a slice, it leaves a mode open.
inline constexpr int64_t kAll = INT64_MIN;

/// A function from coordinates to offsets.
class Layout {
 public:
  Layout(const Tree& shape, const Tree& stride);
  /// The leftmost mode is the fastest.
  static Layout dense(const Tree& shape);
  /// As in "(2,(3,4)):(12,(4,1))".
  static Layout parse(std::string_view text);

  const Tree& shape() const { return shape_; }
  const Tree& stride() const { return stride_; }
  int64_t size() const;
  int64_t cosize() const;
  size_t rank() const { return shape_.is_tuple() ? shape_.members().size() : 1; }
  Layout mode(size_t number) const;

  int64_t operator()(const Tree& coordinate) const;
  /// The open modes, and what the others add to the offset.
  std::pair<Layout, int64_t> slice(const Tree& coordinate) const;

  bool operator==(const Layout&) const = default;

 private:
  Tree shape_, stride_;
};

/// A layout for the whole of another, or a tuple of tilers for its modes. A number n is n:1.
class Tiler {
 public:
  Tiler(const Layout& whole);
  template <std::integral Integer>
  Tiler(Integer extent) : Tiler(Layout(extent, 1)) {}
  Tiler(std::initializer_list<Tiler> members);
  /// As in "<2:1,<3,_>>", where `_` keeps a mode as it is.
  static Tiler parse(std::string_view text);

 private:
  friend struct tilewright::Bridge;
  struct Impl;
  explicit Tiler(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  std::shared_ptr<const Impl> impl_;
};

/// XORs the `bits` bits at `base + shift` into those at `base`; the other way if `shift` is
/// negative.
struct Swizzle {
  int bits, base, shift;

  int64_t operator()(int64_t offset) const;
  bool operator==(const Swizzle&) const = default;
};

struct SwizzledLayout {
  Swizzle swizzle;
  int64_t offset;
  Layout layout;

  /// As in "Sw<3,3,3> o 0 o (8,64):(64,1)".
  static SwizzledLayout parse(std::string_view text);
  int64_t operator()(const Tree& coordinate) const;
  bool operator==(const SwizzledLayout&) const = default;
};

std::string to_string(const Layout& a);
std::string to_string(const SwizzledLayout& a);

Layout coalesce(const Layout& a);
Layout coalesce(const Layout& a, const Tree& profile);
Layout filter(const Layout& a);
Layout composition(const Layout& a, const Tiler& b);
Layout complement(const Layout& a, int64_t extent);
Layout right_inverse(const Layout& a);
Layout left_inverse(const Layout& a);

Layout logical_divide(const Layout& a, const Tiler& tile);
Layout zipped_divide(const Layout& a, const Tiler& tile);
Layout tiled_divide(const Layout& a, const Tiler& tile);
Layout flat_divide(const Layout& a, const Tiler& tile);

Layout logical_product(const Layout& a, const Tiler& b);
Layout zipped_product(const Layout& a, const Tiler& b);
Layout tiled_product(const Layout& a, const Tiler& b);
Layout flat_product(const Layout& a, const Tiler& b);
Layout blocked_product(const Layout& a, const Layout& b);
Layout raked_product(const Layout& a, const Layout& b);

}  // namespace tilewright::layout
