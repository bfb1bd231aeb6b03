#pragma once

#include "layout/fragment_layout.h"
#include "layout/panel_layout.h"
#include "layout/swizzle.h"

/// The compiler's two narrow forms, as layouts of the algebra.
namespace tw {

/// From (thread, slot) to an index into the padded shape, whose first axis is the fastest.
algebra::Layout as_algebra(const FragmentLayout& layout);

/// From a tile's indices to its elements' offsets. Without panels it is row-major.
algebra::SwizzledLayout as_algebra(const std::vector<int64_t>& shape,
                                   const std::optional<PanelLayout>& panels, int element_bytes);

}  // namespace tw
