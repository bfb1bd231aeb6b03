#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tw {

enum class DType : uint8_t {
  Bool,  ///< Stored as a byte; any but 0 reads as true.
  I4,    ///< Only while a kernel is built. It is stored as E2M1 is, and then becomes I8.
  I8,
  I16,
  I32,
  I64,
  U8,
  U16,
  U32,
  U64,
  E2M1,  ///< Has 4 bits, and no infinities or NaN. In a tile it takes a byte. Casts saturate.
  E4M3,  ///< Has no infinities. Casts to both 8-bit floats saturate.
  E5M2,
  E8M0,  ///< A power of two, or NaN. Casts to it drop the sign, round up and saturate.
  F16,
  BF16,
  F32,
  F64,
  E2M1x2,     ///< What a tensor of E2M1 is stored as: two to a byte, the first in the low bits.
  TensorMap,  ///< TMA's 128-byte description of a tensor; only ever a variable.
};

constexpr bool is_signed(DType t) { return t >= DType::I4 && t <= DType::I64; }
constexpr bool is_unsigned(DType t) { return t >= DType::U8 && t <= DType::U64; }
constexpr bool is_integer(DType t) { return is_signed(t) || is_unsigned(t); }
constexpr bool is_float(DType t) { return t >= DType::E2M1 && t <= DType::F64; }
constexpr bool is_narrow_float(DType t) { return t >= DType::E2M1 && t <= DType::BF16; }
constexpr bool is_float8(DType t) { return t == DType::E4M3 || t == DType::E5M2; }

/// The size of an element in memory.
int bytes(DType t);
/// The bits of a value.
inline int bits(DType t) { return t == DType::E2M1 || t == DType::I4 ? 4 : 8 * bytes(t); }

/// The unsigned integer type of the same size.
DType unsigned_like(DType t);

/// The bits of the value of a float type that is nearest to `value`, and back.
uint64_t encode_float(DType t, double value);
double decode_float(DType t, uint64_t bits);

/// NumPy's name for the type, and back.
std::string to_string(DType t);
std::optional<DType> parse_dtype(std::string_view name);

/// The type of a value. Vectors appear only in lowered code.
struct Type {
  DType element;
  int lanes;

  constexpr Type(DType element, int lanes = 1) : element(element), lanes(lanes) {}  // NOLINT
  bool operator==(const Type&) const = default;
};

std::string to_string(Type t);

}  // namespace tw
