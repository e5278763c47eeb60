// Runs the kernels on the CPU. A resident block is a thread, and its CUDA threads are fibres that
// switch at barriers and shuffles.

#include "grid.h"

#include <ucontext.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <numeric>
#include <random>
#include <thread>
#include <vector>

namespace {

constexpr u32 RESIDENT_BLOCKS = 12;
constexpr size_t STACK = 16 * 1024;

struct Barrier {
    int arrived = 0;
    u32 generation = 0;
};

struct Fibre {
    ucontext_t context;
    bool done = false;
    // It can go on once this barrier has left this generation.
    const Barrier* barrier = nullptr;
    u32 generation = 0;
    alignas(16) char stack[STACK];

    bool can_run() const { return !done && (!barrier || barrier->generation != generation); }
};

struct Warp {
    Barrier barrier;
    // Two sets take turns, so that one barrier an exchange is enough.
    i64 posted[2][WARP];
};

struct Block {
    Kernel kernel;
    const Args& args;
    int threads;
    std::unique_ptr<Fibre[]> fibres{new Fibre[threads]};
    std::vector<Warp> warps = std::vector<Warp>(threads / WARP);
    std::minstd_rand random{std::random_device{}()};
    Barrier barrier{};
    ucontext_t scheduler{};
    int index = 0;
    int thread = 0;

    void run();
};

thread_local Block* block;

void enter_kernel() {
    block->kernel(block->args);
    block->fibres[block->thread].done = true;
}

void Block::run() {
    for (int i = 0; i < threads; i++) {
        Fibre& fibre = fibres[i];
        fibre.done = false;
        getcontext(&fibre.context);
        fibre.context.uc_stack = {.ss_sp = fibre.stack, .ss_flags = 0, .ss_size = STACK};
        fibre.context.uc_link = &scheduler;
        makecontext(&fibre.context, enter_kernel, 0);
    }
    // Each warp runs as far as it can, in a random order, which shows up a missing barrier.
    std::vector<int> order(warps.size());
    std::iota(order.begin(), order.end(), 0);
    const auto advance = [&](int warp) {
        bool ran = false;
        for (thread = warp * WARP; thread < (warp + 1) * WARP; thread++) {
            if (fibres[thread].can_run()) {
                swapcontext(&scheduler, &fibres[thread].context);
                ran = true;
            }
        }
        return ran;
    };
    for (bool ran = true; ran;) {
        ran = false;
        std::shuffle(order.begin(), order.end(), random);
        for (int warp : order) {
            while (advance(warp)) ran = true;
        }
    }
    if (!std::all_of(&fibres[0], &fibres[0] + threads, [](const Fibre& f) { return f.done; })) {
        std::fprintf(stderr, "emulator: block %d waits at a barrier that not all reach\n", index);
        std::abort();
    }
}

void wait(Barrier& barrier, int parties) {
    if (++barrier.arrived == parties) {
        barrier = {0, barrier.generation + 1};
        return;
    }
    Fibre& fibre = block->fibres[block->thread];
    fibre.barrier = &barrier;
    fibre.generation = barrier.generation;
    swapcontext(&fibre.context, &block->scheduler);
}

// What every lane of the warp passed.
const i64* exchange(i64 value) {
    Warp& warp = block->warps[block->thread / WARP];
    i64* posted = warp.posted[warp.barrier.generation % 2];
    posted[block->thread % WARP] = value;
    wait(warp.barrier, WARP);
    return posted;
}

void sleep_up_to(int microseconds) {
    std::this_thread::sleep_for(std::chrono::microseconds(block->random() % microseconds));
}

}  // namespace

u32 thread_index() { return block->thread; }
u32 block_index() { return block->index; }
void sync_block() { wait(block->barrier, block->threads); }

double shuffle(double value, u32 from) {
    return std::bit_cast<double>(exchange(std::bit_cast<i64>(value))[from % WARP]);
}

u32 fetch_increment(u32* counter) { return __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED); }

Words load_relaxed(const Words* from) {
    const Words words = {__atomic_load_n(&from->first, __ATOMIC_RELAXED),
                         __atomic_load_n(&from->second, __ATOMIC_RELAXED)};
    if (!words.first || !words.second) sleep_up_to(500);
    return words;
}

// The words come late and one by one, in either order, so that others have to wait and see half.
void store_relaxed(Words* to, Words words) {
    std::pair<u64*, u64> stores[] = {{&to->first, words.first}, {&to->second, words.second}};
    std::shuffle(std::begin(stores), std::end(stores), block->random);
    for (const auto& [word, value] : stores) {
        sleep_up_to(200);
        __atomic_store_n(word, value, __ATOMIC_RELAXED);
    }
}

void run_grid(Kernel kernel, const Args& args, u32 blocks, int threads) {
    // Only tiles that look back need to run beside each other.
    const u32 residents = args.scratch ? std::min(blocks, RESIDENT_BLOCKS) : 1;
    std::atomic<int> unstarted = blocks;
    const auto work = [&] {
        Block resident{kernel, args, threads};
        block = &resident;
        // Last block first: nothing promises the order in which a device starts them.
        while ((resident.index = --unstarted) >= 0) resident.run();
    };
    std::vector<std::jthread> others(residents - 1);
    for (auto& other : others) other = std::jthread(work);
    work();
}
