#include "ir/type.h"

#include <array>
#include <bit>
#include <cmath>

#include "support/float8.h"
#include "support/float_mode.h"
#include "support/half.h"
#include "support/text.h"

namespace tw {
namespace {

struct Entry {
  std::string_view name;
  int bytes;
};

constexpr auto kTypes = std::to_array<Entry>({
    {"bool", 1},
    {"int4", 1},
    {"int8", 1},
    {"int16", 2},
    {"int32", 4},
    {"int64", 8},
    {"uint8", 1},
    {"uint16", 2},
    {"uint32", 4},
    {"uint64", 8},
    {"float4_e2m1fn", 1},
    {"float8_e4m3fn", 1},
    {"float8_e5m2", 1},
    {"float8_e8m0fnu", 1},
    {"float16", 2},
    {"bfloat16", 2},
    {"float32", 4},
    {"float64", 8},
    {"float4_e2m1fn_x2", 1},
    {"tensor_map", 128},
});
static_assert(kTypes.size() == static_cast<size_t>(DType::TensorMap) + 1);

/// Rounding this once more, to a narrower type, is as good as rounding `value` itself.
float rounded_to_odd(double value) {
  const auto near = static_cast<float>(value);
  if (near == value) return near;
  const uint32_t toward_zero = std::bit_cast<uint32_t>(near) - (std::abs(near) > std::abs(value));
  return std::bit_cast<float>(toward_zero | 1);
}

}  // namespace

int bytes(DType t) { return kTypes[static_cast<size_t>(t)].bytes; }

DType unsigned_like(DType t) {
  const int size = bytes(t);
  return size == 1 ? DType::U8 : size == 2 ? DType::U16 : size == 4 ? DType::U32 : DType::U64;
}

uint64_t encode_float(DType t, double value) {
  const StandardFloats mode;
  const float single = t == DType::F32 ? static_cast<float>(value) : rounded_to_odd(value);
  switch (t) {
    case DType::E2M1: return kE2M1.narrow(single);
    case DType::E4M3: return kE4M3.narrow(single);
    case DType::E5M2: return kE5M2.narrow(single);
    case DType::E8M0: return kE8M0.narrow(single);
    case DType::F16: return float_to_float16(single);
    case DType::BF16: return float_to_bfloat16(single);
    case DType::F32: return std::bit_cast<uint32_t>(single);
    default: return std::bit_cast<uint64_t>(value);
  }
}

double decode_float(DType t, uint64_t bits) {
  const StandardFloats mode;
  switch (t) {
    case DType::E2M1: return kE2M1.widen(static_cast<uint8_t>(bits));
    case DType::E4M3: return kE4M3.widen(static_cast<uint8_t>(bits));
    case DType::E5M2: return kE5M2.widen(static_cast<uint8_t>(bits));
    case DType::E8M0: return kE8M0.widen(static_cast<uint8_t>(bits));
    case DType::F16: return float16_to_float(static_cast<uint16_t>(bits));
    case DType::BF16: return bfloat16_to_float(static_cast<uint16_t>(bits));
    case DType::F32: return std::bit_cast<float>(static_cast<uint32_t>(bits));
    default: return std::bit_cast<double>(bits);
  }
}

std::string to_string(DType t) { return std::string(kTypes[static_cast<size_t>(t)].name); }

std::optional<DType> parse_dtype(std::string_view name) {
  for (size_t i = 0; i < static_cast<size_t>(DType::TensorMap); ++i) {
    if (kTypes[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

std::string to_string(Type t) {
  return t.lanes == 1 ? to_string(t.element) : cat(t.element, 'x', t.lanes);
}

}  // namespace tw
