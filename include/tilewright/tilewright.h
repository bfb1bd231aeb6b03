#pragma once

#include "tilewright/attention.h"
#include "tilewright/builder.h"
#include "tilewright/comm.h"
#include "tilewright/export.h"
#include "tilewright/kernel.h"
#include "tilewright/layout.h"
#include "tilewright/loops.h"
#include "tilewright/ops.h"
#include "tilewright/primitives.h"
#include "tilewright/threads.h"
#include "tilewright/tiles.h"
