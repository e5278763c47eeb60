// What the host passes to every kernel. crates/returns/src/cuda/{launch,plan}.rs mirror this file.
#pragma once

#include "prelude.h"

constexpr int BLOCK = 256;

// How many consecutive steps of a tile one thread scans, if each takes `bytes` of shared memory.
constexpr int steps_per_thread(int bytes) { return 1 << (31 - __builtin_clz(128 / bytes)); }

// An array that an operation lacks is null.
struct Args {
    i64 rows, steps;
    double gamma, lambda;
    const double* row_gammas;
    // Each estimator says what these are.
    const void* floats[4];
    const u8* flags[2];
    void* outputs[2];
    double* grad_gamma;
    // Null if a block walks the whole length of its rows. Otherwise it takes one tile, and this is
    // zeroed memory: a counter of the blocks that have started, then an entry for each row of each
    // tile, and as many again for gamma's gradient.
    Words* scratch;
    // A tile has `BLOCK / threads_per_row` rows, and at least a warp of them if time is major.
    u32 log2_threads_per_row;
    bool time_major;
    // Whether the scan starts from the last step.
    bool backward;
    // Whether every line of every array can be read in vectors of 16 bytes' worth of steps.
    bool aligned;
};
