#include "emit/communication.h"

#include "emit/format.h"

namespace tw {
namespace {

constexpr std::string_view kC = R"(typedef const struct {
  bool (*await)(u64, const void*, u64, i32, bool);
  void (*move)(u64, void*, void*, i64, i64, i64, i64, i32, bool, bool);
  u64 (*access)(u64, void*, u64, u64, i32, i32, i32);
  void (*order)(u64, bool);
} tw_link;
#define tw_await(link, ...) ((tw_link*)link)->await(link, __VA_ARGS__)
#define tw_remote_move(link, ...) ((tw_link*)link)->move(link, __VA_ARGS__)
#define tw_remote_access(link, ...) ((tw_link*)link)->access(link, __VA_ARGS__)
#define tw_remote_order(link, ...) ((tw_link*)link)->order(link, __VA_ARGS__)
#define tw_is_first_thread true)";

constexpr std::string_view kLibrary = R"(extern "C" {
__device__ void tw_remote_move(u64, const void*, const void*, i64, i64, i64, i64, i32, bool, bool);
__device__ u64 tw_remote_access(u64, const void*, u64, u64, i32, i32, i32);
__device__ void tw_remote_order(u64, bool);
__device__ void tw_remote_settle(const void*);
}
#define tw_is_first_thread (threadIdx.x == 0)
)";

constexpr std::string_view kMapped = "#define tw_remote_settle(place)\n";

/// There is no call in these, which would make the assembler wait for each wgmma.
constexpr std::string_view kCuda = R"(__device__ __forceinline__ bool tw_await(
    u64 link, const void* place, u64 value, i32 comparison, bool is_signed) {
  u64 start = 0;
  for (u32 turn = 1;; ++turn) {
    u64 seen, now;
    asm volatile("ld.acquire.sys.b64 %0, [%1];" : "=l"(seen) : "l"(place) : "memory");
    const bool same = seen == value, less = is_signed ? (i64)seen < (i64)value : seen < value;
    const bool holds[] = {same, !same, less, less || same, !less && !same, !less};
    if (holds[comparison]) break;
    if (turn % 4096) continue;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    if (!start) start = now;
    if (now - start > *(const volatile u64*)link) return false;
  }
  tw_remote_settle(place);
  return true;
}
__device__ __forceinline__ void tw_alarm(u64 link, const char* reason, i32 length) {
  volatile char* alarm = (volatile char*)link + 8;
  if (!alarm[0]) {
    #pragma unroll 1
    for (i32 i = length; i > 0; --i) alarm[i] = i < length ? reason[i] : 0;
    __threadfence_system();
    alarm[0] = reason[0];
  }
  __threadfence_system();
  asm volatile("trap;");
})";

}  // namespace

std::string c_communication() { return text(kC); }

std::string cuda_communication(bool uses_library) {
  return cat(uses_library ? kLibrary : kMapped, kCuda);
}

std::string communication_statement(const Instruction& op, const std::vector<std::string>& x) {
  const Modifiers& m = op.modifiers;
  const auto call = [](std::string_view function, const auto&... arguments) {
    return fmt::format("tw_{}({});", function, join(std::vector{text(arguments)...}));
  };
  switch (op.opcode) {
    case Opcode::AwaitSignal:
      return fmt::format("*{} = {}", x[0],
                         call("await", x[3], x[1], x[2], m.count, is_signed(m.dtype)));
    case Opcode::RemoteAccess:
      return fmt::format(
          "*{} = {}", x[1],
          call("remote_access", x[0], x[2], x[3], x[4], x[5], m.count, bytes(m.dtype)));
    case Opcode::RemoteFence:
    case Opcode::RemoteQuiet: return call("remote_order", x[0], op.opcode == Opcode::RemoteQuiet);
    case Opcode::RemotePut:
    case Opcode::RemoteGet: break;
    default: throw InternalError(op.opcode, " in lowered code");
  }
  std::string move = call("remote_move", x[0], x[1], x[2], x[3], x[4], x[5], x[6], x[7],
                          op.opcode == Opcode::RemoteGet, m.defers);
  if (x.size() == 8) return move;
  return fmt::format("{} if (tw_is_first_thread) {{ {} {} }}", move,
                     call("remote_order", x[0], false),
                     call("remote_access", x[0], x[8], x[9], 0, x[7], m.count, 8));
}

}  // namespace tw
