#pragma once

#include "ir/stmt.h"

namespace tw {

/// Spells out what a program's own wgmma depends on: any tile whose address the program keeps, and
/// its registers, whose uses must not move across a fence or a wait.
Stmt tie_own_products(const Stmt& body);

}  // namespace tw
