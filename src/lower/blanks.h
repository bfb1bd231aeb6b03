#pragma once

#include "analysis/facts.h"

namespace tw {

/// Starts each fragment at zero that is plainly read before it is written. Programs that add to one
/// without clearing it have got by where its registers happened to be zero.
Stmt clear_blank_fragments(const Stmt& body, Facts& facts);

}  // namespace tw
