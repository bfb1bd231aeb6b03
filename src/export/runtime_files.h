#pragma once

#include <span>
#include <string_view>

namespace tw {

/// A file of runtime/core, which exported libraries are compiled with.
struct RuntimeFile {
  std::string_view name, text;
};

std::span<const RuntimeFile> runtime_files();

}  // namespace tw
