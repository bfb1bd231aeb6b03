// The two products of a transformer's feed-forward layer, by the ready operations.

#include <tilewright/ops.h>

#include <algorithm>
#include <iostream>
#include <random>

using namespace tilewright;

int main() try {
  constexpr int64_t tokens = 20, width = 64, hidden = 256;
  std::mt19937 random;
  std::vector<float> x(tokens * width), up(hidden * width), down(width * hidden),
      h(tokens * hidden);
  for (std::vector<float>* numbers : {&x, &up, &down})
    std::ranges::generate(*numbers, [&] { return static_cast<float>(random() % 5) - 2; });

  std::vector<float> expected = x;
  for (int64_t at = 0; at < tokens * hidden; ++at) {
    const int64_t token = at / hidden, unit = at % hidden;
    float sum = 0;
    for (int64_t k = 0; k < width; ++k) sum += x[token * width + k] * up[unit * width + k];
    for (int64_t k = 0; k < width; ++k)
      expected[token * width + k] += std::max(sum, 0.F) * down[k * hidden + unit];
  }

  const Array X(x.data(), {tokens, width}), H(h.data(), {tokens, hidden});
  ops::linear({}, X, Array(up.data(), {hidden, width}), H, {.activation = ops::Activation::Relu});
  ops::linear({}, H, Array(down.data(), {width, hidden}), X, {.residual = X});
  std::cout << "the layer is " << (x == expected ? "right" : "wrong") << '\n';
  return x == expected ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
