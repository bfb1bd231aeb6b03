#pragma once

#include "lower/code.h"
#include "lower/gpu/gpu_env.h"

/// Describing copies to TMA.
namespace tw {

/// Why TMA cannot address a region of a tensor, if it cannot.
std::optional<Declined> obstacle_to_tma(const Region& tensor, const Facts& facts);
inline bool tma_can_address(const Region& tensor, const Facts& facts) {
  return !obstacle_to_tma(tensor, facts);
}

/// The boxes in which TMA fills a shared tile, as the shape of one: a number of them
/// that `parts` divides. Nothing if the tile's layout allows none.
std::optional<std::vector<int64_t>> box_for(const Region& tile, int parts);

/// Whether boxes can make up a region of a tile: it must start as the tile's pattern does.
bool starts_a_box(const Region& tile, const Facts& facts);

/// Where the box of that number starts within the tile.
std::vector<Expr> corner_of_box(const Region& tile, const std::vector<int64_t>& box,
                                const Expr& number);

/// Describes boxes of `box` elements along the region's axes, to be kept in `tile`. The host will
/// do that.
Var make_tensor_map(Code& code, const Region& tensor, const std::vector<int64_t>& box,
                    const Buffer& tile, const Facts& facts, std::vector<PixelWalk> walks = {});

/// `operands`, then the coordinates of the box at `corner` of the region, and the count of those.
Instruction tma_instruction(Opcode opcode, std::vector<Expr> operands, const Region& tensor,
                            const std::vector<Expr>& corner);

/// Where the boxes of a gather come from.
struct BoxSources {
  std::vector<int64_t> box{};
  std::vector<PixelWalk> walks{};
  /// Completes the operands of the instruction that loads the box at a corner of the tile.
  std::function<void(Instruction& load, const std::vector<Expr>& corner)> locate{};
};

/// The instructions by which one thread has TMA make a copy into a shared tile. Its source is a box
/// of the tensor, unless `sources` say otherwise.
void load_boxes(Code& code, const Copy& copy, const Facts& facts, const BoxSources& sources = {});

}  // namespace tw
