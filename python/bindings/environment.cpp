/// The settings, the disk cache and the tools.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <cstdlib>

#include "bindings.h"
#include "driver/transcript.h"
#include "runtime/core/cpus.h"
#include "runtime/cuda_driver.h"
#include "runtime/shared_library.h"
#include "support/fork_gate.h"
#include "support/warnings.h"
#include "toolchain/tool.h"

namespace tw::python {
namespace {

void bind_settings(nb::module_& module) {
  nb::class_<Settings>(module, "Settings")
      .def_ro("dry_run", &Settings::dry_run)
      .def_ro("autotune_candidates", &Settings::autotune_candidates)
      .def_ro("cache_folder", &Settings::cache_folder)
      .def_ro("file_caching", &Settings::file_caching)
      .def_ro("cache_capacity", &Settings::cache_capacity)
      .def_ro("filter_stacktrace", &Settings::filter_stacktrace)
      .def_ro("log_to_console", &Settings::log_to_console)
      .def_ro("log_file", &Settings::log_file)
      .def_ro("log_level", &Settings::log_level)
      .def_ro("print_after_preprocessor", &Settings::print_after_preprocessor)
      .def_ro("time_profiling", &Settings::time_profiling);
  module.def("settings", Settings::read);
  module.def("variables", Settings::variables);
  module.def("check_settings", [] { Machine::from_settings(); });
  module.def("default_target", [] { return Settings::read().target; });
  module.def("cpu_threads", [] { return Settings::read().threads; });
  module.def("cpu_share", tw_cpu_share);
  module.def("cpu_quota", tw_cpu_quota);
  module.def("cache_folder", [] {
    const Settings settings = Settings::read();
    return settings.file_caching ? settings.cache_folder : "";
  });
  module.def("admit_warning", [](std::string_view message, std::string_view file, int line) {
    return admit_warning({file, line}, message);
  });
  module.def("print_time", print_time);
}

void bind_cache(nb::module_& module) {
  module.def("cache_entries", [] {
    nb::list entries;
    for (const auto& [key, label, bytes, idle] : DiskCache(Settings::read()).entries()) {
      entries.append(nb::make_tuple(key, label, bytes, idle));
    }
    return entries;
  });
  module.def("clear_cache", [] { return DiskCache(Settings::read()).clear(); });
  module.def("cache_obstacle", [] { return DiskCache(Settings::read()).obstacle(); });
}

void bind_tools(nb::module_& module) {
  static constexpr auto pair = [](const Tool& tool) {
    return nb::make_tuple(tool.path, tool.version);
  };
  module.def("describe_c_compiler", [] { return pair(describe_c_compiler()); });
  module.def("describe_nvrtc", [] { return pair(describe_nvrtc()); });
  module.def("set_package_folders", set_package_folders);
  module.def("has_gpu", cuda::has_gpu);
  module.def("driver_version", [] {
    int version = 0;
    cuda::driver().version(&version);
    return version;
  });
  module.def("gpu_count", [] {
    int count = 0;
    cuda::driver().device_count(&count);
    return count;
  });
}

void guard_forks() {
  const auto unlocked = nb::call_guard<nb::gil_scoped_release>();
  nb::module_::import_("os").attr("register_at_fork")(
      nb::arg("before") = nb::cpp_function(fork_gate::before_fork, unlocked),
      nb::arg("after_in_parent") = nb::cpp_function(fork_gate::after_fork_in_parent),
      nb::arg("after_in_child") = nb::cpp_function(fork_gate::after_fork_in_child));
}

}  // namespace

void bind_environment(nb::module_& module) {
  bind_settings(module);
  bind_cache(module);
  bind_tools(module);
  guard_forks();
}

}  // namespace tw::python
