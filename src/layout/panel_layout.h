#pragma once

#include <cstdint>
#include <string>

#include "support/text.h"

namespace tw {

/// How the last two axes of a tile lie in memory; any axes before them count whole matrices.
///
/// The matrix is cut along its contiguous axis into panels, and each panel is stored line after
/// line. One panel at least as wide as the matrix is plain row-major storage with that pitch.
/// Narrower panels are what tensor cores and the copy engine read, and what a CPU packs.
struct PanelLayout {
  int64_t width = 1;        ///< Elements in a line of a panel.
  int64_t lines = 1;        ///< Lines in a panel, padding included.
  int64_t panels = 1;       ///< Panels in a matrix.
  bool transposed = false;  ///< Lines run along the second-last axis instead of the last.
  bool swizzled = false;    ///< The 16-byte pieces of each line are permuted, as the GPU does it.

  int64_t panel_size() const { return width * lines; }
  int64_t matrix_size() const { return panel_size() * panels; }
  bool operator==(const PanelLayout&) const = default;
};

inline std::string to_string(const PanelLayout& layout) {
  return cat(layout.panels, " x ", layout.lines, " x ", layout.width,
             layout.transposed ? " transposed" : "", layout.swizzled ? " swizzled" : "");
}

}  // namespace tw
