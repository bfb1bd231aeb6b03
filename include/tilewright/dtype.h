#pragma once

#include <bit>
#include <concepts>
#include <cstdint>
#include <string>
#include <type_traits>

namespace tilewright {

enum class DType : uint8_t {
  Bool,
  Int8,
  Int16,
  Int32,
  Int64,
  UInt8,
  UInt16,
  UInt32,
  UInt64,
  Float8E4M3,
  Float8E5M2,
  Float16,
  BFloat16,
  Float32,
  Float64,
};

/// NumPy's name for it.
std::string to_string(DType dtype);

/// A type of C++ that has a DType.
template <class T>
concept Number = std::is_arithmetic_v<T> && sizeof(T) <= 8;

template <Number T>
inline constexpr DType dtype_of = [] {
  if (std::same_as<std::remove_cv_t<T>, bool>) return DType::Bool;
  if (std::floating_point<T>) return sizeof(T) == 4 ? DType::Float32 : DType::Float64;
  const DType narrowest = std::is_signed_v<T> ? DType::Int8 : DType::UInt8;
  return static_cast<DType>(static_cast<int>(narrowest) + std::countr_zero(sizeof(T)));
}();

}  // namespace tilewright
