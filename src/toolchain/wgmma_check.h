#pragma once

#include <string_view>

namespace tw {

/// Whether some wgmma among sm_90's instructions may write registers from which it has yet to read
/// its accumulator.
///
/// Where ptxas 13.0 serialises wgmma and only a part of a result is used, it may give the result a
/// place a few registers from the accumulator's. The H100 then computes wrong values.
bool has_shifted_accumulator(std::string_view code);

}  // namespace tw
