#pragma once

#include <cstdint>
#include <cstring>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

/// Reading and editing the sections of a 64-bit ELF file.
namespace tw::elf {

/// Thrown for bytes that are cut short, or are not as expected.
struct UnknownForm {};

inline void expect(bool holds) {
  if (!holds) throw UnknownForm();
}

/// Takes values off the front of some bytes.
class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  std::string_view rest() const { return rest_; }

  std::string_view take(size_t size) {
    expect(size <= rest_.size());
    return std::exchange(rest_, rest_.substr(size)).substr(0, size);
  }

  template <class T>
  T fixed() {
    T value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

  /// A LEB128 number.
  int64_t number(bool is_signed = false) {
    int64_t value = 0;
    for (int shift = 0;; shift += 7) {
      expect(shift < 56);
      const int64_t byte = fixed<uint8_t>();
      value |= (byte & 0x7f) << shift;
      if (byte < 0x80) return is_signed && byte >= 0x40 ? value - (int64_t{0x80} << shift) : value;
    }
  }

  std::string_view string() {
    const std::string_view text = take(rest_.find('\0'));
    take(1);
    return text;
  }

 private:
  std::string_view rest_;
};

template <class T>
std::string bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

class File {
 public:
  explicit File(std::string bytes);

  std::string release() { return std::move(bytes_); }

  /// The index of the section of that name.
  std::optional<size_t> find(std::string_view name) const;
  std::string_view contents(size_t index) const;
  /// The contents of the sections that hold instructions.
  std::vector<std::string_view> code() const;

  /// Replaces a section that is not loaded. What follows it moves up, and stays aligned.
  void replace(size_t index, const std::string& replacement);

  /// Changes the offset at which each relocation of the section applies.
  void relocate(size_t index, const std::function<uint64_t(uint64_t)>& moved);

 private:
  std::string bytes_;
};

}  // namespace tw::elf
