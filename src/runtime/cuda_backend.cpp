#include <algorithm>
#include <mutex>

#include "ir/counters.h"
#include "ir/traverse.h"
#include "runtime/backend.h"
#include "runtime/comm/team.h"
#include "runtime/cuda_counters.h"
#include "runtime/cuda_driver.h"
#include "runtime/cuda_reports.h"
#include "runtime/tensor_maps.h"

namespace tw {
namespace {

using cuda::driver;

constexpr size_t kMostMapAxes = 5;
constexpr int kGraphsStartEarlySince = 12030;

/// A tensor map, encoded anew only when what it describes has changed.
class EncodedMap {
 public:
  cuda::TensorMap* of(const MakeTensorMap& op, const void* first) {
    const TensorMapWords words(first, op);
    if (!valid_ || !std::ranges::equal(words.all(), std::span(inputs_).first(words.all().size()))) {
      valid_ = false;
      encode(op, words);
      std::ranges::copy(words.all(), inputs_.begin());
      valid_ = true;
    }
    return &map_;
  }

 private:
  void encode(const MakeTensorMap& op, const TensorMapWords& words) {
    constexpr std::array<int, kMostMapAxes> kEveryElement{1, 1, 1, 1, 1};
    constexpr int kNoInterleave = 0;
    constexpr int kPromoteTo128Bytes = 2;  // More slows rows that start within a line.
    constexpr int kFillWithZeros = 0;
    const sim::Memory memory = memory_at(words.all().data());
    std::array<int64_t, kMostMapAxes> strides{};
    std::ranges::copy(words.byte_strides(), strides.begin());
    driver().encode_tensor_map(&map_, cuda::map_type(op), words.extents().size(), memory.data,
                               words.extents().data(), strides.data(), op.box.data(),
                               kEveryElement.data(), kNoInterleave, cuda::map_swizzle(op),
                               kPromoteTo128Bytes, kFillWithZeros);
    // Drivers up to 13.1 set a bit that CUTLASS clears for tensors below 128 KiB.
    if (cuda::driver_version() <= 13010 && memory.bytes < 128 << 10)
      map_.words[1] &= ~(uint64_t{1} << 21);
  }

  cuda::TensorMap map_{};
  std::array<int64_t, TensorMapWords::count(kMostMapAxes)> inputs_{};
  bool valid_ = false;
};

/// Its module is never unloaded: a queued launch or a captured graph may outlive it.
class CudaBackend final : public Backend {
 public:
  CudaBackend(std::span<const LaunchSite> sites, const std::string& cubin, Device device)
      : sites_(sites), device_(device), context_(cuda::primary_context(device)) {
    const cuda::InContext in_context(context_);
    const cuda::RelaxedCapture relaxed;
    void* module = nullptr;
    api_.load_module(&module, cubin.data());
    if (std::ranges::any_of(sites,
                            [](const LaunchSite& site) { return site.launch->uses_library; }))
      comm::Team::current()->world().engine().adopt(module);
    for (const LaunchSite& site : sites) {
      const Launch& launch = *site.launch;
      for (const MakeTensorMap* map : site.maps) {
        ensure(!map || map->extents.size() <= kMostMapAxes, "a tensor map has too many axes");
      }
      void* function = nullptr;
      api_.find_function(&function, module, launch.name.c_str());
      api_.set_function_attribute(function, cuda::kMaxDynamicSharedBytes,
                                  static_cast<int>(launch.shared_bytes));
      kernels_.push_back(
          {function,
           launch.persistent || launch.cooperative ? resident(launch, function, device) : INT32_MAX,
           std::vector<EncodedMap>(site.maps.size()),
           contains(launch.body, Opcode::AwaitEarlierKernels) &&
               cuda::driver_version() >= kGraphsStartEarlySince,
           counter_of(launch)});
      if (auto failures = reports_in(launch.body); !failures.empty())
        kernels_.back().reports = std::make_unique<cuda::Reports>(std::move(failures));
    }
  }

  void* allocate(int64_t bytes, Stream stream) override {
    const cuda::InContext in_context(context_);
    void* memory = nullptr;
    api_.allocate_in_stream(&memory, bytes, cuda::scratch_pool(device_), stream);
    return memory;
  }

  void release(void* memory, Stream stream) noexcept override {
    void* popped = nullptr;
    if (api_.push_context.status_of(context_) != 0) return;
    api_.release_in_stream.status_of(memory, stream);
    api_.pop_context.status_of(&popped);
  }

  void copy(void* to, const void* from, int64_t bytes, Stream stream) override {
    const cuda::InContext in_context(context_);
    api_.copy_in_stream(to, from, bytes, stream);
  }

  void raise_report(bool is_from_earlier_call) override {
    for (const LoadedKernel& kernel : kernels_) {
      if (const Stmt failure = kernel.reports ? kernel.reports->take() : Stmt()) {
        throw KernelFault(
            failure.loc(), failure.as<Print>()->texts.front(),
            is_from_earlier_call ? " (in an earlier call; this one has not run)" : "");
      }
    }
  }

  void* counter(Stream stream) override { return cuda::counter_for(context_, stream); }

  void launch(size_t index, int64_t grid, void** arguments, Stream stream) override {
    const LaunchSite& site = sites_[index];
    LoadedKernel& kernel = kernels_[index];
    const cuda::InContext in_context(context_);
    // The driver has copied the maps by the time that the launch returns.
    const std::lock_guard lock(maps_mutex_);
    for (size_t i = 0; i < site.maps.size(); ++i) {
      if (site.maps[i]) arguments[i] = kernel.maps[i].of(*site.maps[i], arguments[i]);
    }
    if (kernel.reports) arguments[site.maps.size()] = kernel.reports->argument();
    if (site.launch->cooperative) {
      if (grid > kernel.most_blocks) {
        throw std::invalid_argument(
            cat("the ", grid, " blocks of ", site.launch->name,
                site.launch->communicates ? " wait for signals" : " wait for each other",
                ", but this GPU holds only ", kernel.most_blocks, " of them at once"));
      }
      return api_.launch_together(kernel.function, grid, 1, 1, site.launch->threads, 1, 1,
                                  site.launch->shared_bytes, stream, arguments);
    }
    const bool lacks_counter = kernel.counter && !memory_at(arguments[*kernel.counter]).data;
    const int64_t passing = lacks_counter ? grid / kPartsWithoutCounter : 0;
    cuda::LaunchAttribute early{.id = cuda::LaunchAttribute::kMayStartEarly, .value = {1}};
    const cuda::LaunchConfig config{
        {static_cast<unsigned>(std::min(grid, kernel.most_blocks + passing)), 1, 1},
        {static_cast<unsigned>(site.launch->threads), 1, 1},
        static_cast<unsigned>(site.launch->shared_bytes),
        stream,
        &early,
        kernel.starts_early ? 1U : 0U};
    api_.launch(&config, kernel.function, arguments, nullptr);
  }

 private:
  struct LoadedKernel {
    void* function;
    int64_t most_blocks;
    std::vector<EncodedMap> maps;  ///< By parameter.
    bool starts_early;
    std::optional<int> counter;
    std::unique_ptr<cuda::Reports> reports{};
  };

  /// How many blocks the device holds at once: a whole number of clusters, and at least one.
  int64_t resident(const Launch& launch, void* function, Device device) const {
    const int processors = cuda::attribute(device, cuda::kMultiprocessors);
    int count = 0;
    if (launch.cluster == 1) {
      api_.resident_blocks(&count, function, launch.threads, launch.shared_bytes);
      return int64_t{std::max(count, 1)} * processors;
    }
    const auto cluster = static_cast<unsigned>(launch.cluster);
    cuda::LaunchAttribute size{.id = cuda::LaunchAttribute::kClusterSize, .value = {cluster, 1, 1}};
    const cuda::LaunchConfig config{{cluster * processors, 1, 1},
                                    {static_cast<unsigned>(launch.threads), 1, 1},
                                    static_cast<unsigned>(launch.shared_bytes),
                                    nullptr,
                                    &size,
                                    1};
    api_.resident_clusters(&count, function, &config);
    return int64_t{std::max(count, 1)} * cluster;
  }

  const cuda::Driver& api_ = driver();
  std::span<const LaunchSite> sites_;
  Device device_;
  void* context_;
  std::vector<LoadedKernel> kernels_;
  std::mutex maps_mutex_;
};

}  // namespace

std::unique_ptr<Backend> load_on_gpu(std::span<const LaunchSite> sites, const std::string& cubin,
                                     Device device) {
  return std::make_unique<CudaBackend>(sites, cubin, device);
}

}  // namespace tw
