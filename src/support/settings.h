#pragma once

#include <optional>
#include <string>
#include <vector>

namespace tw {

/// All that the environment can say. It is read afresh for each compilation.
struct Settings {
  std::optional<std::string> target;  ///< TILEWRIGHT_TARGET.
  std::string cache_folder;           ///< Empty if nothing is to be cached on disk.
  int threads = 0;                    ///< TILEWRIGHT_NUM_THREADS; 0 means one per usable CPU.
  bool print_ir = false;              ///< TILEWRIGHT_PRINT_IR.

  std::vector<std::string> c_compiler;       ///< CC, split into words.
  std::vector<std::string> cuda_toolkits;    ///< CUDA_TOOLKIT_PATH, CUDA_HOME and CUDA_PATH.
  std::vector<std::string> program_folders;  ///< PATH.
  std::vector<std::string> library_folders;  ///< LD_LIBRARY_PATH.
  std::string temporary_folder;              ///< TMPDIR.

  /// Throws std::invalid_argument, naming the variable, for a bad value.
  static Settings read();
};

/// The parts of `text` between separators, without the empty ones.
std::vector<std::string> split(std::string_view text, char separator);

}  // namespace tw
