// A matrix product in tiles, and a primitive that finds its error. docs/cpp.md says how to build
// it.

#include <tilewright/tilewright.h>

#include <iostream>
#include <random>

using namespace tilewright;

Function make_matmul() {
  Builder b("matmul");
  const Value m = b.size("m"), n = b.size("n"), k = b.size("k");
  const Buffer A = b.tensor("A", DType::Float32, {m, k});
  const Buffer B = b.tensor("B", DType::Float32, {k, n});
  const Buffer C = b.tensor("C", DType::Float32, {m, n});

  b.kernel({ceildiv(n, 64), ceildiv(m, 64)}, 128, [&](Value bx, Value by) {
    const Buffer left = b.shared("left", DType::Float32, {64, 32});
    const Buffer right = b.shared("right", DType::Float32, {32, 64});
    const Buffer sums = b.fragment("sums", DType::Float32, {64, 64});
    b.fill(sums, 0);
    b.pipelined(ceildiv(k, 32), 3, [&](Value step) {
      b.copy(A(by * 64, step * 32), left);
      b.copy(B(step * 32, bx * 64), right);
      b.gemm(left, right, sums);
    });
    b.copy(sums, C(by * 64, bx * 64));
  });
  return b.finish();
}

int main() try {
  constexpr int m = 100, n = 72, k = 52;
  std::mt19937 random;
  std::vector<float> a(m * k), b(k * n), c(m * n), expected(m * n);
  for (float& x : a) x = static_cast<float>(random() % 16);
  for (float& x : b) x = static_cast<float>(random() % 16);
  for (int i = 0; i < m * n; ++i) {
    for (int p = 0; p < k; ++p) expected[i] += a[i / n * k + p] * b[p * n + i % n];
  }

  const Kernel matmul(make_matmul());
  matmul(Array(a.data(), {m, k}), Array(b.data(), {k, n}), Array(c.data(), {m, n}));

  namespace P = primitives;
  float error = -1;
  const auto distance = [](Value pair) { return abs(pair[0] - pair[1]); };
  P::reduce({}, P::mapped(P::zip({c, expected}), distance), &error, P::Op::Max);
  std::cout << "the largest error is " << error << '\n';
  return error == 0 ? 0 : 1;
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
