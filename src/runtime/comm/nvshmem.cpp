#include "runtime/comm/nvshmem.h"

#include <filesystem>

#include "ir/world.h"
#include "runtime/cuda_toolkit.h"
#include "runtime/device_linker.h"
#include "runtime/files.h"
#include "runtime/toolchain.h"
#include "support/sha256.h"

namespace tw::comm {
namespace {

namespace fs = std::filesystem;

/// It keeps clear of uint64_t in the library's templates, which NVRTC and nvcc name differently.
constexpr std::string_view kShim = R"(#include <cuda/std/type_traits>
namespace std {
using cuda::std::is_integral, cuda::std::is_signed, cuda::std::is_unsigned;
}
#include <nvshmem.h>
#include <nvshmemx.h>

typedef unsigned long long u64;
typedef long long i64;
enum { Put, Set, Add, Get, FetchAdd, FetchAnd, FetchOr, FetchXor, Exchange, Swap };

#define ATOMIC(type, name)                                                                       \
  switch (action) {                                                                              \
    case Set: return nvshmem_##name##_atomic_set((type*)place, value, pe), 0;                    \
    case Add: return nvshmem_##name##_atomic_add((type*)place, value, pe), 0;                    \
    case FetchAdd: return nvshmem_##name##_atomic_fetch_add((type*)place, value, pe);            \
    case FetchAnd: return nvshmem_##name##_atomic_fetch_and((type*)place, value, pe);            \
    case FetchOr: return nvshmem_##name##_atomic_fetch_or((type*)place, value, pe);              \
    case FetchXor: return nvshmem_##name##_atomic_fetch_xor((type*)place, value, pe);            \
    case Exchange: return nvshmem_##name##_atomic_swap((type*)place, value, pe);                 \
    default: return nvshmem_##name##_atomic_compare_swap((type*)place, expected, value, pe);     \
  }
#define PLAIN(type, name) \
  return action == Get ? nvshmem_##name##_g((type*)place, pe) : (nvshmem_##name##_p((type*)place, value, pe), 0)

extern "C" __device__ u64 tw_remote_access(u64, const void* place, u64 value, u64 expected, int pe,
                                           int action, int bytes) {
  if (action == Put || action == Get) {
    if (bytes == 1) PLAIN(unsigned char, uchar);
    if (bytes == 2) PLAIN(unsigned short, ushort);
    if (bytes == 4) PLAIN(unsigned, uint);
    PLAIN(u64, ulonglong);
  }
  if (bytes == 4) ATOMIC(unsigned, uint)
  ATOMIC(u64, ulonglong)
}

extern "C" __device__ void tw_remote_move(u64, const void* remote, const void* local, i64 rows,
                                          i64 bytes, i64 remote_pitch, i64 pitch, int pe, bool gets,
                                          bool defers) {
  if (rows > 1 && bytes == pitch && bytes == remote_pitch) bytes *= rows, rows = 1;
  for (i64 row = 0; row < rows; ++row) {
    char* there = (char*)remote + row * remote_pitch;
    char* here = (char*)local + row * pitch;
    if (gets) {
      nvshmemx_getmem_nbi_warp(here, there, bytes, pe);
    } else {
      nvshmemx_putmem_nbi_warp(there, here, bytes, pe);
    }
  }
  if (!defers && threadIdx.x == 0) nvshmem_quiet();
  __syncwarp();
}

extern "C" __device__ void tw_remote_order(u64, bool completes) {
  completes ? nvshmem_quiet() : nvshmem_fence();
}

// A network card's writes may need a flush before the GPU sees them, which the library's wait does.
extern "C" __device__ void tw_remote_settle(const void* signal) {
  nvshmem_ulonglong_wait_until((u64*)signal, NVSHMEM_CMP_GE, 0);
}
)";
static_assert(static_cast<int>(RemoteAction::Swap) == 9);

}  // namespace

Nvshmem find_nvshmem(const Settings& settings) {
  std::vector<std::pair<fs::path, fs::path>> places;
  const auto add = [&](const fs::path& root) {
    places.emplace_back(root / "lib", root / "include");
  };
  if (!settings.nvshmem_home.empty()) add(settings.nvshmem_home);
  if (places.empty()) {
    for (const fs::path root : package_folders()) add(root / "nvidia/nvshmem");
    for (const fs::path folder : settings.library_folders)
      places.emplace_back(folder, folder / "../include");
    add("/usr/local/nvshmem");
    for (const char* cuda : {"13", "12"})
      places.emplace_back(cat("/usr/lib/x86_64-linux-gnu/nvshmem/", cuda),
                          cat("/usr/include/nvshmem_", cuda));
  }
  for (const auto& [libraries, headers] : places) {
    const fs::path host = libraries / "libnvshmem_host.so.3";
    if (std::error_code ignored; fs::exists(host, ignored))
      return {host, libraries / "libnvshmem_device.a", headers};
  }
  throw std::runtime_error(
      cat("ranks on GPUs need NVSHMEM 3, which was not found",
          settings.nvshmem_home.empty() ? "" : " in NVSHMEM_HOME",
          "; run `pip install nvidia-nvshmem-cu13`, or set NVSHMEM_HOME to an installation"));
}

Artifact compile_with_nvshmem(const std::string& name, const std::string& source,
                              const GpuTarget& target, std::vector<std::string> flags) {
  const Settings settings = Settings::read();
  const Nvshmem nvshmem = find_nvshmem(settings);
  const std::string release = file_identity(nvshmem.device_library);
  flags.emplace_back("-rdc=true");
  const Artifact own = compile_cuda(name, source, target, flags);
  std::vector<std::string> libraries = settings.libraries;
  std::erase_if(libraries, std::not_fn(is_device_library));
  const std::string recipe =
      cat(release, '\n', join(libraries, "\n", file_identity), '\n', kShim, own.image);
  libraries.push_back(nvshmem.device_library);
  return DiskCache(settings).get(cat(name, ' ', target.arch, " with NVSHMEM"), recipe, [&] {
    // The largest block leaves each thread 64 registers, and its callees may not have more.
    const Artifact shim =
        compile_cuda("nvshmem_shim", cat("// ", sha256(release), '\n', kShim), target,
                     {"-rdc=true", "-w", "-maxrregcount=64", "-I" + nvshmem.headers});
    return Artifact{link_cubins({own.image, shim.image}, libraries, target.arch, settings),
                    own.log};
  });
}

}  // namespace tw::comm
