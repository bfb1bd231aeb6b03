/// Ranks on GPUs. NVSHMEM's host library is found with dlopen, and started by a unique id.

#include <algorithm>
#include <array>
#include <cstring>

#include "emit/communication.h"
#include "runtime/comm/engine.h"
#include "runtime/comm/nvshmem.h"
#include "runtime/comm/watchdog.h"
#include "runtime/cuda_driver.h"

namespace tw::comm {
namespace {

using namespace std::chrono_literals;

/// NVSHMEM's structures start with a version, which holds their size.
constexpr int32_t version_of(int bytes) { return (1 << 16) + bytes; }

struct UniqueId {
  int32_t version = version_of(128);
  std::array<char, 124> words{};
};

struct Attributes {
  int32_t version = version_of(144);
  void* communicator = nullptr;
  alignas(8) int32_t arguments_version = version_of(128);
  alignas(8) int32_t id_version = version_of(24);
  UniqueId* id = nullptr;
  int32_t rank = -1, size = -1;
  std::array<char, 96> rest{};
};
static_assert(sizeof(Attributes) == 144);

/// What emit/communication.h describes.
struct Link {
  uint64_t patience_nanoseconds;
  std::array<char, kAlarmBytes> alarm;
};

class NvshmemEngine final : public Engine {
 public:
  NvshmemEngine(Bootstrap bootstrap, Device gpu)
      : library_(SharedLibrary::for_good(find_nvshmem(Settings::read()).host_library)),
        context_(cuda::primary_context(gpu)) {
    ranks = std::move(bootstrap);
    device = gpu;
    set_own_rank(ranks.rank);
    const cuda::InContext in_context(context_);
    const Deadline deadline("the start of NVSHMEM");
    start();
    const Segment probe = allocate(1);
    is_mapped = Settings::read().maps_peers && std::ssize(probe.distances) == ranks.size;
    release(probe);
    open_link();
  }

  ~NvshmemEngine() override { set_chore({}); }

  Segment allocate(int64_t bytes) override {
    const cuda::InContext in_context(context_);
    auto* data = call<std::byte*>("nvshmem_align", size_t{kRouteBytes}, static_cast<size_t>(bytes));
    if (data == nullptr) {
      throw std::runtime_error(
          cat("there is no symmetric memory for ", bytes,
              " bytes a rank; if the GPU has room, raise NVSHMEM_SYMMETRIC_SIZE"));
    }
    api_.fill_in_stream(data, 0, bytes, nullptr);
    api_.synchronize(nullptr);
    Segment segment{data, bytes};
    for (int pe = 0; pe < ranks.size; ++pe) {
      if (const auto* theirs = call<std::byte*>("nvshmem_ptr", data, pe))
        segment.distances.push_back(theirs - data);
    }
    return segment;
  }

  void release(const Segment& segment) override {
    const cuda::InContext in_context(context_);
    call<void>("nvshmem_free", segment.data);
  }

  void synchronize() override {
    const cuda::InContext in_context(context_);
    const int status = cuda::Entry<>(api_.library, "cuCtxSynchronize").status_of();
    heed_alarm();
    if (status != 0) cuda::fail("cuCtxSynchronize", status);
  }

  void close() override {
    set_chore({});
    const cuda::InContext in_context(context_);
    for (void* module : modules_) call<int>("nvshmemx_cumodule_finalize", module);
    call<void>("nvshmemx_hostlib_finalize");
    ranks.close();
  }

  /// In a stream of its own, so that no work of the user's is waited for and no capture is broken.
  const int64_t* upload(const std::vector<int64_t>& words) override {
    constexpr unsigned kNonBlocking = 1;
    const cuda::InContext in_context(context_);
    const cuda::RelaxedCapture relaxed;
    const size_t bytes = words.size() * sizeof(int64_t);
    void *memory = nullptr, *stream = nullptr;
    api_.allocate(&memory, bytes);
    api_.create_stream(&stream, kNonBlocking);
    cuda::Entry<void*, const void*, size_t, void*>(api_.library, "cuMemcpyHtoDAsync_v2")(
        memory, words.data(), bytes, stream);
    api_.synchronize(stream);
    api_.destroy_stream(stream);
    return static_cast<const int64_t*>(memory);
  }

  std::byte* allocate_staging(int64_t bytes) override {
    const cuda::InContext in_context(context_);
    const cuda::RelaxedCapture relaxed;
    void* memory = nullptr;
    api_.allocate(&memory, bytes);
    require("nvshmemx_buffer_register", memory, static_cast<size_t>(bytes));
    return static_cast<std::byte*>(memory);
  }

  void adopt(void* module) override {
    const cuda::InContext in_context(context_);
    require("nvshmemx_cumodule_init", module);
    modules_.push_back(module);
  }

  /// A failed rank is about to exit, and may not be looked at again before.
  void abandon() override { heed_alarm(); }

 private:
  template <class Result, class... Arguments>
  Result call(const char* name, Arguments... arguments) const {
    return library_.find<Result(Arguments...)>(name)(arguments...);
  }

  template <class... Arguments>
  void require(const char* name, Arguments... arguments) const {
    if (const int status = call<int>(name, arguments...)) {
      throw std::runtime_error(cat(name, " failed with status ", status,
                                   "; NVSHMEM_DEBUG=WARN says more. One cause is a device library "
                                   "of another release than the host's"));
    }
  }

  void start() {
    constexpr unsigned kByUniqueId = 8;
    int major = 0, minor = 0, patch = 0;
    call<void>("nvshmemx_vendor_get_version_info", &major, &minor, &patch);
    if (major != 3)
      throw std::runtime_error(
          cat("NVSHMEM 3 is needed, but this is ", major, '.', minor, '.', patch));
    if (ranks.rank == 0) require("nvshmemx_get_uniqueid", &id_);
    const std::string first =
        ranks.gather({reinterpret_cast<const char*>(&id_), sizeof id_}).front();
    std::memcpy(static_cast<void*>(&id_), first.data(), std::min(first.size(), sizeof id_));
    Attributes attributes;
    require("nvshmemx_set_attr_uniqueid_args", ranks.rank, ranks.size, &id_, &attributes);
    require("nvshmemx_hostlib_init_attr", kByUniqueId, &attributes);
  }

  void open_link() {
    constexpr unsigned kPortableAndMapped = 3;
    cuda::Entry<Link**, size_t, unsigned>(api_.library, "cuMemHostAlloc")(&link_, sizeof(Link),
                                                                          kPortableAndMapped);
    *link_ = {static_cast<uint64_t>(std::chrono::nanoseconds(patience()).count()), {}};
    link = link_;
    set_chore([this] { heed_alarm(); }, 10ms);
  }

  /// A kernel that fails takes its context with it, so nothing is left to do but to say why.
  void heed_alarm() const {
    if (link_ != nullptr && *static_cast<volatile char*>(link_->alarm.data()) != 0)
      end_job(link_->alarm.data());
  }

  const cuda::Driver& api_ = cuda::driver();
  const SharedLibrary& library_;
  void* context_;
  UniqueId id_;
  Link* link_ = nullptr;
  std::vector<void*> modules_;
};

}  // namespace

std::unique_ptr<Engine> nvshmem_engine(Bootstrap ranks, Device device) {
  return std::make_unique<NvshmemEngine>(std::move(ranks), device);
}

}  // namespace tw::comm
