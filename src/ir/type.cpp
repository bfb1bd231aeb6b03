#include "ir/type.h"

#include <array>

#include "support/text.h"

namespace tw {
namespace {

struct Entry {
  std::string_view name;
  int bytes;
};

constexpr auto kTypes = std::to_array<Entry>({
    {"bool", 1},
    {"int8", 1},
    {"int16", 2},
    {"int32", 4},
    {"int64", 8},
    {"uint8", 1},
    {"uint16", 2},
    {"uint32", 4},
    {"uint64", 8},
    {"float16", 2},
    {"bfloat16", 2},
    {"float32", 4},
    {"float64", 8},
    {"tensor_map", 128},
});
static_assert(kTypes.size() == static_cast<size_t>(DType::TensorMap) + 1);

}  // namespace

int bytes(DType t) { return kTypes[static_cast<size_t>(t)].bytes; }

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
