#include <cstring>

#include "sim/effects.h"
#include "sim/memory.h"

namespace tw::sim {
namespace {

constexpr int kSide = 16, kGroups = 4, kLaneBytes = 8;

/// The 16 rows of a, or columns of b.
struct Factor {
  std::array<std::array<float, size_t{kGroups} * kLaneBytes>, kSide> lines{};
  std::array<Origin, kSide> origins{};

  Factor(const WarpStep& step, size_t operand) {
    const Registers registers(step, operand, kLaneBytes / 4, Touch::Read);
    const DType dtype = step.modifiers().dtype;
    const int64_t size = bytes(dtype), each = kLaneBytes / size;
    const bool is_defined = registers.is_defined();
    for (const int lane : Each(step.lanes)) {
      for (int64_t i = 0; i < each; ++i) {
        uint32_t bits = 0;
        std::memcpy(&bits, registers.bytes(lane) + i * size, size);
        lines[lane % kSide][lane / kSide * each + i] =
            dtype == DType::I8 ? static_cast<float>(static_cast<int8_t>(bits))
                               : static_cast<float>(decode_float(dtype, bits));
      }
      if (!is_defined)
        origins[lane % kSide] =
            first_of(origins[lane % kSide], registers.origin(lane, 0, kLaneBytes));
    }
  }
};

}  // namespace

void mfma(const WarpStep& step) {
  if (step.lanes != first_lanes(kSide * kGroups)) step.fault("mfma needs a wave of 64 lanes");
  const Factor a(step, 1), b(step, 2);
  const Registers d(step, 0, 4, Touch::Write);
  const DType dtype = step.modifiers().dtype;
  const int depth = kGroups * kLaneBytes / bytes(dtype);
  for (const int lane : Each(step.lanes)) {
    for (int64_t r = 0; r < 4; ++r) {
      const int64_t m = lane % kSide, n = int64_t{4} * (lane / kSide) + r;
      // One instruction's sum of 8-bit integers is exact in a float.
      float sum = dtype == DType::I8 ? 0 : std::bit_cast<float>(d.get(lane, r));
      for (int k = 0; k < depth; ++k) sum += a.lines[m][k] * b.lines[n][k];
      d.set(lane, r,
            dtype == DType::I8 ? d.get(lane, r) + static_cast<int32_t>(sum)
                               : std::bit_cast<uint32_t>(sum));
      if (const Origin origin = first_of(a.origins[m], b.origins[n]); origin != kDefined)
        d.taint(lane, 4 * r, 4, origin);
    }
  }
}

}  // namespace tw::sim
