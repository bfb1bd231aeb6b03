#pragma once

#include <memory>
#include <string>
#include <vector>

namespace tw {

/// A library opened with dlopen, whose symbols stay out of the rest of the process's sight.
/// Failures are std::runtime_error, in the loader's words.
class SharedLibrary {
 public:
  explicit SharedLibrary(const std::string& path);

  /// Loads the contents of a shared object. This needs no disk that can be written or run from.
  static SharedLibrary from_image(std::string_view image);

  /// Keeps a library that is slow to load, or unfit to be unloaded, for the rest of the process.
  static const SharedLibrary& for_good(const std::string& path);

  template <class Function>
  Function* find(const std::string& name) const {
    return reinterpret_cast<Function*>(address_of(name));
  }

 private:
  void* address_of(const std::string& name) const;

  std::unique_ptr<void, int (*)(void*)> handle_;
};

/// Names the folders that hold Python's packages, in which libraries are looked for.
void set_package_folders(std::vector<std::string> folders);
std::vector<std::string> package_folders();

}  // namespace tw
