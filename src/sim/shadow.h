#pragma once

#include <array>
#include <unordered_map>
#include <vector>

#include "sim/lanes.h"

namespace tw::sim {

/// The ways to touch memory.
enum class Touch : uint8_t {
  Read,
  CopyRead,       ///< By cp.async.
  TmaLoadRead,    ///< Of global memory; or of shared memory, for a copy to another block.
  TmaStoreRead,   ///< Of shared memory.
  WgmmaRead,      ///< By a whole warp.
  BarrierUse,     ///< An arrival at an mbarrier, or a wait.
  BarrierSignal,  ///< A TMA load counts its bytes on an mbarrier.
  Update,         ///< Atomic. Updates do not race with each other.
  // The rest write.
  Write,
  UniformWrite,  ///< Of a scalar that all lanes share, such as a constant. Others may repeat it.
  CopyWrite,
  TmaLoadWrite,
  TmaStoreWrite,
  BarrierInit,
};

constexpr bool writes(Touch touch) { return touch >= Touch::Write; }

constexpr bool conflict(Touch a, Touch b) {
  return writes(a) || writes(b) || (a == Touch::Update) != (b == Touch::Update);
}

/// An access by some lanes of a warp to some bytes of a cell.
struct Access {
  Mask lanes;
  uint32_t when;  ///< The warp's time; if asynchronous, the number of the group or the TMA load.
  int32_t block;
  int32_t step;
  uint16_t bytes;  ///< One bit for each.
  uint8_t warp : 7;
  bool superseded : 1 = false;  ///< By a uniform write. It is kept for those that repeat that.
  Touch touch;
};

/// For each byte of an address space, the last write and the reads since.
class Shadow {
 public:
  static constexpr int64_t kCellBytes = 16;
  using Cell = std::vector<Access>;

  Cell& at(int64_t address) {
    const int64_t number = address / kPageBytes;
    Recent& recent = recent_[number % recent_.size()];
    if (recent.number != number) recent = {number, &pages_[number]};
    return (*recent.page)[address % kPageBytes / kCellBytes];
  }

  /// Calls `f` with every access and the address of its cell.
  template <class F>
  void for_each(F f) const {
    for (const auto& [number, page] : pages_) {
      int64_t address = number * kPageBytes;
      for (const Cell& cell : page) {
        for (const Access& access : cell) f(access, address);
        address += kCellBytes;
      }
    }
  }

 private:
  static constexpr int64_t kPageBytes = 2048;
  using Page = std::array<Cell, kPageBytes / kCellBytes>;

  struct Recent {
    int64_t number = -1;
    Page* page = nullptr;
  };

  std::unordered_map<int64_t, Page> pages_;
  std::array<Recent, 64> recent_;
};

}  // namespace tw::sim
