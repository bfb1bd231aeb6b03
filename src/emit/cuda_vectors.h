#pragma once

#include <string>
#include <string_view>

/// CUDA functions that move a `uint2`, `uint4` or `float2` to or from a tensor by one instruction.
/// `prefix` begins each definition.
namespace tw {

/// It is called `tw_store`.
std::string vector_store(std::string_view prefix, const std::string& vector);

/// Its lines leave the caches first. If nobody writes the tensor meanwhile, it `is_constant`.
std::string streaming_load(std::string_view prefix, const std::string& name,
                           const std::string& vector, bool is_constant);

}  // namespace tw
