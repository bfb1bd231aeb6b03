// Each rank calls an exported kernel that communicates. With an argument, it does so on a GPU.

#include <tilewright/tilewright.h>

#include <iostream>

#include "ring.h"

using namespace tilewright;

int main(int count, char**) {
  const comm::Session session(count > 1 ? Device::cuda() : Device::host());
  const comm::Team& world = session.world();
  const int64_t width = 64, blocks = 2;
  const comm::Symmetric inbox = world.zeros(DType::Int32, {width}),
                        flags = world.zeros(DType::Int64, {blocks});
  const int32_t device = count > 1 ? TILEWRIGHT_CUDA(0) : TILEWRIGHT_HOST;
  const tilewright_tensor x{inbox.data(), TILEWRIGHT_INT32, device, 1, &width, nullptr};
  const tilewright_tensor f{flags.data(), TILEWRIGHT_INT64, device, 1, &blocks, nullptr};

  if (ring_pass_on(nullptr, &x, &f, nullptr) == TILEWRIGHT_BAD_ARGUMENT)
    std::cout << ring_last_error() << std::endl;
  const int status = ring_pass_on(world.exported(), &x, &f, nullptr);
  if (status != TILEWRIGHT_OK) std::cout << ring_last_error() << std::endl;
  return status;
}
