#pragma once

#include <cstdint>

/// The structures of DLPack 1.x that Tilewright reads.
namespace tw::python {

enum DeviceType : int32_t { kCpu = 1, kCuda = 2, kCudaHost = 3, kCudaManaged = 13 };
enum TypeCode : uint8_t {
  kInt = 0,
  kUInt = 1,
  kFloat = 2,
  kBfloat = 4,
  kBool = 6,
  kFloat8E4M3 = 10,
  kFloat8E5M2 = 12,
  kFloat8E8M0 = 14,
  kFloat4E2M1 = 17
};

struct ForeignTensor {
  void* data;
  DeviceType device_type;
  int32_t device_id;
  int32_t rank;
  TypeCode code;
  uint8_t bits;
  uint16_t lanes;
  const int64_t* shape;
  const int64_t* strides;  ///< Null for dense, row-major storage.
  uint64_t byte_offset;
};

struct VersionedTensor {
  static constexpr uint64_t kReadOnly = 1, kIsCopy = 2;

  uint32_t major, minor;
  void* manager;
  void (*deleter)(VersionedTensor*);
  uint64_t flags;
  ForeignTensor tensor;
};

/// What a tensor type offers as `__dlpack_c_exchange_api__`. Its functions return 0, or else set a
/// Python exception.
struct ExchangeTable {
  uint32_t major, minor;
  const ExchangeTable* older;
  /// This one reports an error to `complain` instead.
  int (*allocate)(ForeignTensor* model, VersionedTensor** made, void* context,
                  void (*complain)(void* context, const char* kind, const char* message));
  void* export_owned;
  void* import_owned;
  int (*borrow)(void* object, ForeignTensor* tensor);  ///< May be null.
  int (*current_stream)(DeviceType type, int32_t id, void** stream);
};

}  // namespace tw::python
