#pragma once

#include <optional>

#include "runtime/backend.h"
#include "runtime/staging.h"

/// AMD's GPUs, through the HIP runtime, which is found with dlopen. Work goes to the thread's
/// current GPU.
namespace tw::hip {

/// That of this machine's first AMD GPU, as the kernel's driver reports it.
std::optional<std::string> installed_arch();

/// These throw std::runtime_error, with the reason, if there is no usable GPU.
std::unique_ptr<Backend> load(std::span<const LaunchSite> sites, const std::string& code_object);
Ferry ferry();

}  // namespace tw::hip
