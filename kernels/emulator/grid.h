#pragma once

#include "../args.h"

using Kernel = void (*)(Args);

// Runs a launch to its end.
void run_grid(Kernel kernel, const Args& args, u32 blocks, int threads);
