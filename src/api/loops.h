#pragma once

#include "api/bridge.h"
#include "loops/algorithm.h"
#include "tilewright/loops.h"

namespace tilewright::loops {

struct Algorithm::Impl {
  tw::loops::Algorithm algorithm;
};

}  // namespace tilewright::loops
