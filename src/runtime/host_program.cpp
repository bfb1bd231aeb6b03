#include "runtime/host_program.h"

#include "ir/traverse.h"
#include "runtime/core_call.h"

namespace tw {
namespace {

/// A back end as the core's table of functions. No exception may pass through C, so one stops the
/// call and is kept.
struct BackendTable : tw_device {
  Backend& backend;
  std::exception_ptr failure{};

  template <class F>
  static auto forward(tw_device* device, tw_call* call, F f) noexcept {
    auto& self = *static_cast<BackendTable*>(device);
    try {
      return f(self.backend);
    } catch (...) {
      self.failure = std::current_exception();
      call->status = TW_STOPPED;
      return decltype(f(self.backend))();
    }
  }
};

constexpr tw_device kForwarding{
    [](tw_device* self, tw_call* call, int64_t bytes) {
      return BackendTable::forward(self, call,
                                   [&](Backend& b) { return b.allocate(bytes, call->stream); });
    },
    [](tw_device* self, tw_call* call, void* memory) {
      static_cast<BackendTable*>(self)->backend.release(memory, call->stream);
    },
    [](tw_device* self, tw_call* call, int64_t count) {
      return BackendTable::forward(self, call,
                                   [&](Backend& b) { return b.counters(count, call->stream); });
    },
    [](tw_device* self, tw_call* call, int64_t kernel, int64_t grid, void** arguments) {
      BackendTable::forward(self, call,
                            [&](Backend& b) { b.launch(kernel, grid, arguments, call->stream); });
    }};

}  // namespace

void HostProgram::run(Frame parameters, Backend& backend, Stream stream, std::byte* arena) const {
  BackendTable table{kForwarding, backend};
  call_core(call_in(stream), [&](tw_call* call) {
    tw_run(call, &plan_, parameters.data(), &table, arena);
    if (table.failure) std::rethrow_exception(table.failure);
  });
}

int64_t HostProgram::arena_bytes(Frame parameters) const {
  return call_core(call_in(nullptr), tw_arena_bytes, &plan_, parameters.data());
}

KernelFault HostProgram::fault(const std::string& message, std::string_view addition) const {
  KernelFault fault(SourceLoc(), message, addition);
  for (const LaunchSite& site : sites_) {
    for_each_stmt(site.launch->body, [&](const Stmt& s) {
      const auto* op = s.as<Print>();
      if (op && (op->fails || op->goes_on) && message_of(s) == message)
        fault = KernelFault(s.loc(), op->texts.front(), addition);
    });
  }
  return fault;
}

}  // namespace tw
