#include "toolchain/nvshmem.h"

#include "ir/world.h"
#include "runtime/comm/nvshmem.h"
#include "runtime/files.h"
#include "support/sha256.h"
#include "toolchain/device_linker.h"

namespace tw {
namespace {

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

TranslationUnit relocatable(TranslationUnit unit) {
  unit.flags.emplace_back("-rdc=true");
  return unit;
}

}  // namespace

std::optional<std::string> NvrtcWithNvshmem::identity(const TranslationUnit& unit) const {
  const std::string release = file_identity(comm::find_nvshmem(Settings::read()).device_library);
  const std::optional<std::string> own = plain_.identity(relocatable(unit));
  return own ? std::optional(cat(*own, '\n', release, '\n', kShim)) : std::nullopt;
}

Artifact NvrtcWithNvshmem::compile(const TranslationUnit& unit) const {
  const Settings settings = Settings::read();
  const comm::Nvshmem nvshmem = comm::find_nvshmem(settings);
  const Artifact own = plain_.compile(relocatable(unit));
  // The largest block leaves each thread 64 registers, and its callees may not have more.
  const Artifact shim = compile_cached(
      plain_, {"nvshmem_shim",
               cat("// ", sha256(file_identity(nvshmem.device_library)), '\n', kShim),
               {"-rdc=true", "-w", "-maxrregcount=64", "-I" + nvshmem.headers}});
  std::vector<std::string> libraries = device_libraries();
  libraries.push_back(nvshmem.device_library);
  return {link_cubins({own.image, shim.image}, libraries, traits().target, settings), own.log};
}

}  // namespace tw
