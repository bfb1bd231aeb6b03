#pragma once

#include <array>
#include <string_view>

#include "lower/code.h"

namespace tw {

/// What a CPU does that no expression says. Each is the function of a Call, with these arguments.
namespace intrinsic {

/// (address, count): starts to bring so many lines into the second-level cache. Any address will
/// do.
inline constexpr std::string_view kPrefetch = "prefetch";

/// (size, address to, pitch, address from, pitch): transposes a square of 32-bit elements, whose
/// size is a vector's lanes. The pitches are in bytes.
inline constexpr std::string_view kTranspose = "transpose";

/// (vector, int32 BinaryOp): its result is the lanes combined by Add, or by Min or Max if none is
/// NaN.
inline constexpr std::string_view kAcrossLanes = "across_lanes";

/// (address of sums, address of a word, vector of words): adds to each sum the dot product of the
/// one word with that of its lane. A word is two bfloat16, whose subnormals count as zero, or four
/// bytes, of which those in the vector are raised by 128, since VNNI wants them unsigned.
inline constexpr std::string_view kDot = "dot";

/// (address of sums, vector of bytes, vector of bytes): the same, with a word for each lane in
/// both.
inline constexpr std::string_view kDotLanes = "dot_lanes";

/// (address, rows, pitch, length), of bfloat16: its result is the least biased exponent of any but
/// the zeros. It is 256 if there is none, and -256 for a subnormal.
inline constexpr std::string_view kLeastExponent = "least_exponent";

/// AMX has eight tile registers, of 16 rows of 16 words. They can be used between these two.
inline constexpr std::string_view kConfigureTiles = "configure_tiles";
inline constexpr std::string_view kReleaseTiles = "release_tiles";

/// (tile)
inline constexpr std::string_view kZeroTile = "zero_tile";

/// (tile, address, pitch in bytes). Streaming is loading what the first-level cache need not keep.
inline constexpr std::string_view kLoadTile = "load_tile";
inline constexpr std::string_view kStreamTile = "stream_tile";
inline constexpr std::string_view kStoreTile = "store_tile";

/// (tile c, tile a, tile b): c += a b, by dot products of words. All bytes count as signed.
inline constexpr std::string_view kMultiplyBfloat16Tiles = "multiply_bfloat16_tiles";
inline constexpr std::string_view kMultiplyInt8Tiles = "multiply_int8_tiles";

inline constexpr std::array kOfTiles{
    kConfigureTiles, kReleaseTiles,          kZeroTile,         kLoadTile, kStreamTile,
    kStoreTile,      kMultiplyBfloat16Tiles, kMultiplyInt8Tiles};

}  // namespace intrinsic

inline void call(Code& code, std::string_view intrinsic, std::vector<Expr> arguments) {
  code.add(Call{std::string(intrinsic), std::move(arguments)});
}

inline Expr result_of(Code& code, std::string_view intrinsic, DType dtype,
                      std::vector<Expr> arguments) {
  const Buffer result = code.local("result", dtype);
  code.add(Call{std::string(intrinsic), std::move(arguments), result});
  return value_of(result);
}

inline Expr across_lanes(Code& code, BinaryOp op, const Expr& vector) {
  return result_of(code, intrinsic::kAcrossLanes, vector.dtype(),
                   {vector, i32(static_cast<int>(op))});
}

}  // namespace tw
