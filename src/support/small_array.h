#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

namespace tw {

/// An array whose size is fixed when it is made, and which stays off the heap up to `N` elements.
/// Elements of a trivial type start uninitialised.
template <class T, size_t N>
class SmallArray {
 public:
  explicit SmallArray(size_t size)
      : large_(size > N ? size : 0), items_(size > N ? large_.data() : small_.data(), size) {}
  SmallArray(const SmallArray&) = delete;
  SmallArray& operator=(const SmallArray&) = delete;

  T& operator[](size_t i) { return items_[i]; }
  const T& operator[](size_t i) const { return items_[i]; }
  T* data() { return items_.data(); }
  size_t size() const { return items_.size(); }
  std::span<T> span() { return items_; }
  std::span<const T> span() const { return items_; }

 private:
  std::array<T, N> small_;
  std::vector<T> large_;
  std::span<T> items_;
};

}  // namespace tw
