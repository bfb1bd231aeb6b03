#pragma once

#include <vector>

#include "tilewright/kernel.h"

namespace tilewright {

/// A function of a library. C knows it by the library's name, an underscore and this name.
struct Export {
  Export(const Function& function, const CompileOptions& options = {})
      : Export(function.name(), function, options) {}
  Export(std::string name, const Function& function, const CompileOptions& options = {})
      : name(std::move(name)), function(function), options(options) {}

  std::string name;
  Function function;
  CompileOptions options;
};

struct LibraryOptions {
  /// Such as "cpu -arch=avx2" and "cuda -arch=sm_90a". Without any, the one that runs here.
  std::vector<std::string> targets{};
  bool is_static = false;
};

struct LibraryFiles {
  std::string library, header;
};

/// Makes a library with a C header, which needs nothing of Tilewright. For the path "out/name", the
/// files are out/name.h and out/libname.so or .a.
LibraryFiles build_library(const std::string& path, const std::vector<Export>& functions,
                           const LibraryOptions& options = {});

}  // namespace tilewright
