#include "runtime/shared_library.h"

#include <dlfcn.h>

#include <atomic>
#include <map>
#include <mutex>
#include <stdexcept>

#include "runtime/files.h"
#include "support/system.h"
#include "support/text.h"

namespace tw {
namespace {

std::mutex packages_mutex;
std::vector<std::string> packages;

void* found(void* result) {
  if (result) return result;
  const char* reason = dlerror();
  throw std::runtime_error(reason ? reason : "the dynamic loader failed");
}

/// The loader takes a path that it has seen for the library that it loaded then, and descriptors
/// are used again. So each path spells a serial number, in steps that lead nowhere.
std::string fresh_path_to(const File& file) {
  static std::atomic<uint64_t> serial = 0;
  std::string path = "/proc/self/fd/";
  for (uint64_t bits = ++serial; bits != 0; bits /= 2) path += bits % 2 != 0 ? "./" : "/";
  return cat(path, file.descriptor());
}

}  // namespace

SharedLibrary::SharedLibrary(const std::string& path)
    : handle_(found(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)), dlclose) {}

SharedLibrary SharedLibrary::from_image(std::string_view image) {
  // A named file comes first, because debuggers would take /proc/self for their own.
  try {
    const TemporaryFolder folder;
    const std::string path = folder.path() + "/kernel.so";
    write_file(path, image);
    return SharedLibrary(path);
  } catch (const std::runtime_error&) {
    if (kIsMacOs) throw;
    const File file = File::in_memory();
    file.write(image);
    return SharedLibrary(fresh_path_to(file));
  }
}

const SharedLibrary& SharedLibrary::for_good(const std::string& path) {
  static std::mutex mutex;
  static auto& loaded = *new std::map<std::string, SharedLibrary>;
  const std::lock_guard lock(mutex);
  return loaded.try_emplace(path, path).first->second;
}

void* SharedLibrary::address_of(const std::string& name) const {
  return found(dlsym(handle_.get(), name.c_str()));
}

void set_package_folders(std::vector<std::string> folders) {
  const std::lock_guard lock(packages_mutex);
  packages = std::move(folders);
}

std::vector<std::string> package_folders() {
  const std::lock_guard lock(packages_mutex);
  return packages;
}

}  // namespace tw
