#include <optional>

#include "runtime/comm/team.h"
#include "runtime/core/cpu_device.h"
#include "runtime/core_call.h"
#include "runtime/host_program.h"
#include "runtime/shared_library.h"
#include "support/interruption.h"

namespace tw {
namespace {

bool until_interrupted(void (*work)(void*), void* context) noexcept try {
  interruption::run([&] { work(context); });
  return true;
} catch (const interruption::Interrupted&) {
  return false;
}

class CpuBackend final : public Backend {
 public:
  CpuBackend(const HostProgram& program, const std::string& shared_object)
      : program_(program), library_(SharedLibrary::from_image(shared_object)) {
    for (const LaunchSite& site : program.sites())
      blocks_.push_back(library_.find<tw_block>(site.launch->name));
  }

  void launch(size_t index, int64_t grid, void** arguments, Stream stream) override {
    tw_cpu_device cpu = tw_on_cpu(&program_.plan(), blocks_.data());
    std::optional<comm::Attendance> attendance;
    // A block that communicates may hold the library's locks, so only its waits are interrupted.
    if (program_.sites()[index].launch->communicates) {
      attendance.emplace(comm::Team::current()->world().engine());
    } else if (interruption::applies()) {
      cpu.guard = until_interrupted;
    }
    call_core(call_in(stream), [&](tw_call* call) {
      cpu.device.launch(&cpu.device, call, index, grid, arguments);
      if (call->status == TW_KERNEL_FAULT) throw program_.fault(tw_last_error());
    });
  }

 private:
  const HostProgram& program_;
  SharedLibrary library_;
  std::vector<tw_block*> blocks_;
};

}  // namespace

std::unique_ptr<Backend> load_on_cpu(const HostProgram& program, const std::string& shared_object) {
  return std::make_unique<CpuBackend>(program, shared_object);
}

}  // namespace tw
