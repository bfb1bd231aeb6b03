#include "emit/foreign.h"

namespace tw {

std::string foreign_type(DType dtype) {
  switch (dtype) {
    case DType::E4M3: return "__nv_fp8_e4m3";
    case DType::E5M2: return "__nv_fp8_e5m2";
    case DType::E8M0: return "__nv_fp8_e8m0";
    case DType::F16: return "__half";
    case DType::BF16: return "__nv_bfloat16";
    default: return {};
  }
}

std::vector<std::pair<std::string, std::string>> foreign_prerequisites(const std::string& source) {
  std::vector<std::pair<std::string, std::string>> pieces{
      {"foreign integers",
       "typedef i8 int8_t; typedef i16 int16_t; typedef i32 int32_t; typedef u8 uint8_t;\n"
       "typedef u16 uint16_t; typedef u32 uint32_t; typedef u32 uint; typedef u8 uchar; typedef "
       "u16 ushort;\n"
       "#define TL_DEVICE __device__ __forceinline__"}};
  const auto need = [&](const char* word, const char* text) {
    if (source.find(word) != std::string::npos) pieces.emplace_back(text, text);
  };
  // The standard library's own are of another type of the same size.
  if (source.find("#include <cuda/") == std::string::npos)
    need("int64_t", "typedef i64 int64_t; typedef u64 uint64_t;");
  need("CUtensorMap", "typedef TensorMap CUtensorMap;");
  need("half", "#include <cuda_fp16.h>\ntypedef __half half_t;");
  need("bfloat16", "#include <cuda_bf16.h>\ntypedef __nv_bfloat16 bfloat16_t;");
  need("fp8",
       "#include <cuda_fp8.h>\ntypedef __nv_fp8_e4m3 fp8_e4_t;\ntypedef __nv_fp8_e5m2 fp8_e5_t;");
  return pieces;
}

}  // namespace tw
