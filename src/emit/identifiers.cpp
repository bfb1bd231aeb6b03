#include "emit/identifiers.h"

#include <algorithm>
#include <array>

namespace tw {
namespace {

constexpr std::string_view kReserved =
    " alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl "
    "concept const const_cast consteval constexpr constinit continue co_await co_return co_yield "
    "decltype default delete do double dynamic_cast else enum explicit export extern false float "
    "for friend goto if inline int long mutable namespace new noexcept not not_eq nullptr operator "
    "or or_eq private protected public register reinterpret_cast requires restrict return short "
    "signed sizeof static static_assert static_cast struct switch template this thread_local throw "
    "true try typedef typeid typename typeof union unsigned using virtual void volatile while xor "
    "xor_eq char8_t char16_t char32_t wchar_t linux unix i386 NULL INFINITY NAN EOF assert "
    "offsetof "
    "threadIdx blockIdx blockDim gridDim warpSize uint2 uint4 float2 "
    "printf arguments shared shared_address ptx TensorMap ";

constexpr std::array kReservedPrefixes{"tw_",  "cuda", "CU",   "NV",  "nv",   "va_", "i8",
                                       "i16",  "i32",  "i64",  "u8",  "u16",  "u32", "u64",
                                       "e2m1", "e4m3", "e5m2", "f16", "bf16", "f32", "f64"};

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

}  // namespace

std::string identifier_like(std::string_view name) {
  // Underscores that lead or come in pairs belong to the implementation.
  std::string result;
  for (const char c : name) {
    if (is_letter(c) || is_digit(c)) {
      result += c;
    } else if (!result.empty() && result.back() != '_') {
      result += '_';
    }
  }
  if (result.ends_with('_')) result.pop_back();
  if (result.empty()) return "v";
  const bool reserved =
      is_digit(result.front()) || kReserved.find(' ' + result + ' ') != std::string_view::npos ||
      std::ranges::any_of(kReservedPrefixes,
                          [&](const char* prefix) { return result.starts_with(prefix); });
  return reserved ? "v_" + result : result;
}

std::string string_literal(std::string_view text) {
  std::string result = "\"";
  for (const unsigned char c : text) {
    if (c >= ' ' && c < 127 && c != '"' && c != '\\' && c != '?') {
      result += static_cast<char>(c);
    } else {
      result += '\\';
      for (const int shift : {6, 3, 0}) result += static_cast<char>('0' + (c >> shift & 7));
    }
  }
  return result + '"';
}

}  // namespace tw
