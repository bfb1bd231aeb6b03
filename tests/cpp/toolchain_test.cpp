#include "toolchain/toolchain.h"

#include <gmock/gmock.h>

#include <array>
#include <cstdlib>

#include "runtime/files.h"
#include "toolchain/cuda_toolkit.h"
#include "toolchain/elf.h"
#include "toolchain/line_table.h"
#include "toolchain/nvrtc.h"
#include "toolchain/wgmma_check.h"

namespace tw {
namespace {

using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

constexpr const char* kCaller = R"(
extern "C" __device__ int triple(int);
extern "C" __global__ void caller(int* x) { *x = triple(*x); })";

constexpr const char* kTriple = R"(
.version 8.0
.target sm_80
.address_size 64
.visible .func (.param .b32 result) triple(.param .b32 x) {
  .reg .b32 r;
  ld.param.b32 r, [x];
  mul.lo.s32 r, r, 3;
  st.param.b32 [result], r;
  ret;
})";

TEST(WgmmaCheck, FindsAResultThatLiesAcrossItsAccumulator) {
  const auto wgmma = [](uint64_t result, uint64_t accumulator) {
    return elf::bytes_of(std::array<uint64_t, 2>{0x03E00000100079F0 | result << 16,
                                                 0x000FE20008701800 | accumulator});
  };
  EXPECT_TRUE(has_shifted_accumulator(wgmma(24, 24) + wgmma(28, 24)));
  EXPECT_TRUE(has_shifted_accumulator(wgmma(12, 24)));
  EXPECT_FALSE(has_shifted_accumulator(wgmma(24, 24) + wgmma(24, 255) + wgmma(152, 24)));
}

class NvrtcToolchain : public testing::Test {
 protected:
  void SetUp() override {
    for (const char* library : {"libnvrtc", "libnvJitLink"}) {
      if (!find_cuda_library(library, Settings::read())) GTEST_SKIP() << "there is no " << library;
    }
    setenv("TILEWRIGHT_CACHE_DIR", folder_.path().c_str(), 1);
  }

  void TearDown() override {
    unsetenv("TILEWRIGHT_LIBS");
    unsetenv("TILEWRIGHT_CACHE_DIR");
  }

  void link_with(const std::string& ptx) {
    const std::string path = folder_.path() + "/library.ptx";
    write_file(path, ptx);
    setenv("TILEWRIGHT_LIBS", path.c_str(), 1);
  }

  static std::string compile(const std::string& source) {
    return compile_cached(Nvrtc(GpuTarget::named("sm_80")), {"test", source}).image;
  }

 private:
  TemporaryFolder folder_;
};

TEST_F(NvrtcToolchain, LinksDeviceLibrariesIntoKernelsThatCallThem) {
  const auto fails_with = [](const char* text) {
    return ThrowsMessage<std::runtime_error>(HasSubstr(text));
  };
  EXPECT_THAT([] { compile(kCaller); }, fails_with("Unresolved extern function 'triple'"));
  link_with(kTriple);
  EXPECT_THAT(compile(kCaller), HasSubstr(".text.triple"));
  EXPECT_THAT(compile("__global__ void alone() {}"), Not(HasSubstr("triple")));
  link_with(".version 8.0\n.target sm_80\n.address_size 64\n");
  EXPECT_THAT([] { compile(kCaller); }, fails_with("could not be linked with TILEWRIGHT_LIBS"));
}

TEST_F(NvrtcToolchain, LeavesALineTableThatItCannotRead) {
  const std::string cubin = compile("__global__ void one(int* x) {\n  *x = 1;\n}");
  const std::vector<SourceLoc> origins(3, {"user.py", 7});
  EXPECT_THAT(with_user_lines(cubin, origins), HasSubstr("user.py"));
  for (size_t size = 0; size < cubin.size(); ++size) {
    const std::string cut = cubin.substr(0, size);
    ASSERT_TRUE(with_user_lines(cut, origins) == cut) << size << " of " << cubin.size() << " bytes";
  }
}

}  // namespace
}  // namespace tw
