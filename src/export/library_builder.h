#pragma once

#include <filesystem>
#include <utility>

#include "export/entry.h"
#include "lower/lower.h"

namespace tw {

/// Compiles functions into a library that C can call, and that needs nothing of Tilewright.
/// docs/export.md describes it. A bad name or target is a std::invalid_argument.
class LibraryBuilder {
 public:
  /// For the path "out/name", the files are out/name.h and out/libname.so or .a.
  LibraryBuilder(const std::string& path, const std::vector<std::string>& targets);

  /// Compiles the function that C will know by the library's name, an underscore and this name.
  void add(const std::string& name, const Function& function, const Options& options);

  /// Returns the library's path and the header's. Each is replaced at once, or not at all.
  std::pair<std::string, std::string> write(bool is_static) const;

  /// The remarks on the usual variants that have not been taken yet.
  std::vector<Remark> take_remarks() { return std::exchange(remarks_, {}); }

 private:
  Entry::Build build(const Entry& entry, const ExportTarget& target, const Options& options);

  std::filesystem::path folder_;
  std::string name_;
  std::vector<ExportTarget> targets_;
  std::vector<Entry> entries_;
  std::vector<Remark> remarks_;
  int codes_ = 0;
};

}  // namespace tw
