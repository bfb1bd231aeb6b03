#include "runtime/core_call.h"

#include <new>
#include <stdexcept>

#include "runtime/argument.h"
#include "runtime/comm/team.h"
#include "support/error.h"
#include "support/interruption.h"

namespace tw {

void throw_failure(tw_status status) {
  switch (status) {
    case TW_BAD_TYPE: throw ArgumentTypeError(tw_last_error());
    case TW_BAD_VALUE: throw std::invalid_argument(tw_last_error());
    case TW_NO_HOST_MEMORY: throw std::bad_alloc();
    case TW_KERNEL_FAULT: throw KernelFault(SourceLoc(), tw_last_error());
    case TW_STOPPED: throw interruption::Interrupted();
    default: throw std::runtime_error(tw_last_error());
  }
}

tw_call call_in(void* stream) {
  const comm::Team* team = comm::Team::current();
  return {nullptr, stream, team != nullptr ? team->exported() : nullptr, TW_OK};
}

}  // namespace tw
