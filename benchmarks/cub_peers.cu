// The toolkit's CUB behind C functions, as a peer. With null scratch, each only reports its size.

#include <cub/cub.cuh>

namespace {

struct IsPositive {
  template <class T>
  __device__ bool operator()(T x) const {
    return x > 0;
  }
};

}  // namespace

#define PEER(name, T, call)                                                                    \
  extern "C" size_t name(void* scratch, size_t bytes, const T* x, T* out, const int* values,   \
                         int* sorted_values, int64_t* count, int n, cudaStream_t stream) {     \
    return call == cudaSuccess ? bytes : 0;                                                    \
  }

#define PEERS(dtype, T)                                                                        \
  PEER(reduce_##dtype, T, cub::DeviceReduce::Sum(scratch, bytes, x, out, n, stream))           \
  PEER(scan_##dtype, T, cub::DeviceScan::InclusiveSum(scratch, bytes, x, out, n, stream))      \
  PEER(select_##dtype, T,                                                                      \
       cub::DeviceSelect::If(scratch, bytes, x, out, count, n, IsPositive(), stream))          \
  PEER(sort_##dtype, T, cub::DeviceRadixSort::SortKeys(scratch, bytes, x, out, n, 0, 32, stream)) \
  PEER(sort_pairs_##dtype, T,                                                                  \
       cub::DeviceRadixSort::SortPairs(scratch, bytes, x, out, values, sorted_values, n, 0, 32, \
                                       stream))

PEERS(int32, int)
PEERS(float32, float)
