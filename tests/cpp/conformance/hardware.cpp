#include "conformance/hardware.h"

#include <chrono>
#include <cstdlib>
#include <future>
#include <iostream>

#include "emit/emit.h"
#include "runtime/cuda_driver.h"
#include "runtime/host_program.h"
#include "toolchain/nvrtc.h"

namespace tw::sim {
namespace {

std::string compile(const std::string& source) {
  return compile_cached(Nvrtc(GpuTarget::named("sm_90a")), {"conformance", source}).image;
}

Tensors run(const Rig& rig, const std::string& cubin) {
  const Device device = cuda::current_device();
  const cuda::InContext in_context(cuda::primary_context(device));
  const cuda::Driver& driver = cuda::driver();

  Tensors tensors = rig.tensors;
  FrameLayout layout;
  std::vector<int64_t> frame;
  for (auto& [buffer, tensor] : tensors) {
    const Memory memory = tensor.memory();
    void* copy = nullptr;
    driver.allocate(&copy, memory.bytes);
    driver.upload(copy, memory.data, memory.bytes);
    layout.add(buffer);
    frame.insert(frame.end(), {std::bit_cast<int64_t>(copy), memory.bytes});
  }

  const HostProgram program(rig.function().body, layout);
  program.run(frame, *load_on_gpu(program, cubin, device), nullptr);
  driver.synchronize(nullptr);

  for (auto& [buffer, tensor] : tensors) {
    const Memory copy = memory_at(&frame[layout[buffer]]);
    driver.download(tensor.memory().data, copy.data, copy.bytes);
    driver.release(copy.data);
  }
  return tensors;
}

}  // namespace

bool has_nvrtc() {
  try {
    compile("");
    return true;
  } catch (const std::runtime_error&) {
    return false;
  }
}

bool has_hopper() {
  return cuda::has_gpu() && cuda::attribute(cuda::current_device(), cuda::kCapabilityMajor) == 9;
}

std::string compile_for_hopper(const Rig& rig) { return compile(emit_cuda(rig.function())); }

Tensors run_on_hopper(const Rig& rig) {
  const std::string cubin = compile_for_hopper(rig);
  auto result = std::async(std::launch::async, [&] { return run(rig, cubin); });
  if (result.wait_for(std::chrono::seconds(30)) != std::future_status::ready) {
    std::cerr << "This kernel hangs on the GPU:\n" << emit_cuda(rig.function());
    std::_Exit(EXIT_FAILURE);
  }
  return result.get();
}

}  // namespace tw::sim
