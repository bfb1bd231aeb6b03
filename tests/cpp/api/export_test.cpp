#include "api/bridge.h"
#include "api/support.h"
#include "runtime/core/interface.h"
#include "runtime/files.h"
#include "runtime/shared_library.h"

namespace tilewright {
namespace {

Function iota() {
  Builder b("iota");
  const Buffer x = b.tensor("x", DType::Int32, {b.size("n")});
  const Value start = b.scalar("start", DType::Int32);
  b.kernel(x.shape(), 32, [&](Value i) { x(i) = start + i; });
  return b.finish();
}

TEST(ExportedLibrary, HasEachFunctionByItsName) {
  const tw::TemporaryFolder folder;
  const LibraryFiles files =
      build_library(folder.path() + "/some", {iota(), {"again", iota()}}, {.targets = {"cpu"}});
  EXPECT_THAT(tw::read_file(files.header),
              HasSubstr("int some_iota(const tilewright_tensor* x, int32_t start, void* stream);"));

  std::vector<int32_t> out = poisoned<int32_t>(3);
  const int64_t length = std::ssize(out);
  const tilewright_tensor x{out.data(), TILEWRIGHT_INT32, TILEWRIGHT_HOST, 1, &length, nullptr};
  const tw::SharedLibrary library(files.library);
  const auto again = library.find<int(const tilewright_tensor*, int32_t, void*)>("some_again");
  EXPECT_EQ(again(&x, 5, nullptr), TILEWRIGHT_OK);
  EXPECT_THAT(out, testing::ElementsAre(5, 6, 7));
}

TEST(ExportedLibrary, RefusesAnOverlapThatTheFunctionForbids) {
  Builder b("copy");
  const Buffer from = b.tensor("from", DType::Int32, {2}), to = b.tensor("to", DType::Int32, {2});
  b.kernel({1}, 32, [&](Value) { b.copy(from, to); });
  tw::Function strict = internal(b.finish());
  strict.forbids_overlap = true;
  const tw::TemporaryFolder folder;
  const tw::SharedLibrary library(
      build_library(folder.path() + "/some", {published(strict)}, {.targets = {"cpu"}}).library);

  using Given = const tilewright_tensor*;
  std::vector<int32_t> items{1, 2, 3, 4};
  const auto copy_to = [&](int start) {
    const int64_t length = 2;
    const tilewright_tensor x{&items[0], TILEWRIGHT_INT32, TILEWRIGHT_HOST, 1, &length, nullptr};
    tilewright_tensor y = x;
    y.data = &items[start];
    return library.find<int(Given, Given, void*)>("some_copy")(&x, &y, nullptr);
  };
  EXPECT_EQ(copy_to(1), TILEWRIGHT_BAD_ARGUMENT);
  EXPECT_THAT(library.find<const char*()>("some_last_error")(),
              HasSubstr("'to' is written, so it must not overlap 'from'"));
  EXPECT_EQ(copy_to(2), TILEWRIGHT_OK);
  EXPECT_THAT(items, testing::ElementsAre(1, 2, 1, 2));
}

TEST(ExportedLibrary, RefusesANameThatCCannotHave) {
  EXPECT_THAT(
      [] {
        build_library("some", {{"a b", iota()}}, {.targets = {"cpu"}});
      },
      ThrowsMessage<ArgumentError>(HasSubstr("not 'a b'")));
}

}  // namespace
}  // namespace tilewright
