#include "toolchain/wgmma_check.h"

#include <cstdlib>

#include "toolchain/elf.h"

namespace tw {

bool has_shifted_accumulator(std::string_view code) {
  // HGMMA, IGMMA and QGMMA, with A in registers or not, as nvdisasm shows them.
  constexpr uint64_t kOpcodeBits = 0xBFC, kWgmma = 0x9F0;
  constexpr int kNoRegister = 255, kMostRegisters = 128;
  for (elf::Reader reader(code); reader.rest().size() >= 16;) {
    const auto first = reader.fixed<uint64_t>();
    const int result = static_cast<uint8_t>(first >> 16);
    const int accumulator = static_cast<uint8_t>(reader.fixed<uint64_t>());
    if ((first & kOpcodeBits) == kWgmma && accumulator != kNoRegister && result != accumulator &&
        std::abs(result - accumulator) < kMostRegisters)
      return true;
  }
  return false;
}

}  // namespace tw
