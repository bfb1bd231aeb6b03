#include "runtime/shared_library.h"

#include <dlfcn.h>

#include <stdexcept>

namespace tw {
namespace {

void* found(void* result) {
  if (result) return result;
  const char* reason = dlerror();
  throw std::runtime_error(reason ? reason : "the dynamic loader failed");
}

}  // namespace

SharedLibrary::SharedLibrary(const std::string& path)
    : handle_(found(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)), dlclose) {}

void* SharedLibrary::address_of(const std::string& name) const {
  return found(dlsym(handle_.get(), name.c_str()));
}

}  // namespace tw
