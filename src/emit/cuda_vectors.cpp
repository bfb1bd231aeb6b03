#include "emit/cuda_vectors.h"

#include <vector>

#include "emit/format.h"
#include "support/text.h"

namespace tw {
namespace {

/// How an instruction names the words of a vector `v`: as its first operands.
struct Words {
  std::string type, places, operands;
  int count;
};

Words words_of(const std::string& vector, std::string_view access) {
  const int count = vector.back() - '0';
  const bool are_floats = vector == "float2";
  std::vector<std::string> places;
  std::vector<std::string> operands;
  for (int i = 0; i < count; ++i) {
    places.push_back(cat('%', i));
    operands.push_back(fmt::format("\"{}{}\"(v.{})", access, are_floats ? 'f' : 'r', "xyzw"[i]));
  }
  return {cat('v', count, are_floats ? ".f32" : ".b32"), cat('{', join(places), '}'),
          join(operands), count};
}

}  // namespace

std::string vector_store(std::string_view prefix, const std::string& vector) {
  const Words words = words_of(vector, "");
  return fmt::format(R"({0}void tw_store({1}* to, {1} v) {{
  asm volatile("st.global.{2} [%{3}], {4};" : : {5}, "l"(__cvta_generic_to_global(to)) : "memory");
}})",
                     prefix, vector, words.type, words.count, words.places, words.operands);
}

std::string streaming_load(std::string_view prefix, const std::string& name,
                           const std::string& vector, bool is_constant) {
  const Words words = words_of(vector, "=");
  return fmt::format(R"({0}{1} {2}(const {1}* from) {{
  {1} v;
  asm volatile("ld.global.cs{3}.{4} {5}, [%{6}];" : {7} : "l"(__cvta_generic_to_global(from)));
  return v;
}})",
                     prefix, vector, name, is_constant ? ".nc" : "", words.type, words.places,
                     words.count, words.operands);
}

}  // namespace tw
