// One of NVIDIA's GPUs as a device: a module, its launches, and their tensor maps.
#pragma once

#include "gpu.h"
#include "program.h"

// Null if the call fails. The program must outlive the device, and the image, a cubin or PTX, must
// last until it is loaded.
TW_API tw_device* tw_on_gpu(tw_call* call, const tw_gpu* gpu, const tw_program* program,
                            const void* image);

// Loads the image, unless that has been done. Otherwise the first launch does.
TW_API void tw_load_module(tw_call* call, tw_device* device);

// The module stays loaded: a queued launch or a captured graph may still use it.
TW_API void tw_free_gpu_device(tw_device* device);

// A failure that a launch has reported since this was last asked; or null. Looking takes no call of
// the driver, and so no wait.
TW_API const char* tw_take_report(tw_device* device);
