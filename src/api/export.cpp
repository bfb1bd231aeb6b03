#include "tilewright/export.h"

#include "api/bridge.h"
#include "export/library_builder.h"

namespace tilewright {

LibraryFiles build_library(const std::string& path, const std::vector<Export>& functions,
                           const LibraryOptions& options) {
  return guarded([&] {
    tw::LibraryBuilder library(path, options.targets);
    for (const Export& each : functions) {
      library.add(each.name, internal(each.function), internal(each.options));
      finish_compiling(library.take_remarks());
    }
    const auto [file, header] = library.write(options.is_static);
    return LibraryFiles{file, header};
  });
}

}  // namespace tilewright
