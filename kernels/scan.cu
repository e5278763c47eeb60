// The one scan, for every estimator and layout. It reads each input and writes each output once, and
// gives the same bits on every run.
//
// A block works on a tile: some rows by some steps, in a shape that the host chooses.
//
// 1. It loads the tile into shared memory (tile.h), where each thread has a few consecutive steps.
// 2. Each thread composes its steps into one map.
// 3. From the maps before its own, each thread learns the y that enters its steps (join.h).
// 4. It goes through its steps again, and leaves the outputs in their place.
// 5. The block stores the tile.
//
// Where there are rows enough to fill the device, a block walks its rows from end to end, a tile at
// a time. Otherwise each tile has a block, which learns its carry from those of the earlier tiles.

#include "estimators.h"
#include "join.h"
#include "tile.h"

// Inside a run of this many steps the arithmetic has the data's type, and between runs it is f64.
// So rounding errors do not build up, and f32 data needs little of what consumer cards are slow at.
constexpr int RUN = 4;

template <class T, class Estimator> class Run {
  public:
    using Map = ::Map<Estimator::HAS_EPISODES>;
    using Shared = Tile<T, Estimator>::Shared;

    DEVICE Run(const Estimator& estimator, Shared& shared, u32 slot)
        : estimator(estimator), shared(shared), slot(slot) {
#pragma unroll
        for (int i = 0; i < RUN; i++) {
#pragma unroll
            for (int k = 0; k < Estimator::PLANES; k++) planes[i][k] = shared[k][slot + i];
        }
    }

    DEVICE Map map() const {
        T a = 0, weight = 1;
        bool cuts = false;
        int decays = 0;
#pragma unroll
        for (int i = 0; i < RUN; i++) {
            const Link<T> link = estimator.link(planes[i]);
            a = i == 0 ? link.a : link(T(estimator.decay), a);
            weight *= link.weight;
            cuts |= link.cuts;
            decays += !link.skips;
        }
        return {a, cuts ? Map::CUT : power(estimator.decay, decays) * weight};
    }

    // Leaves the outputs in shared memory and moves `carry` past the run. Returns the share in
    // gamma's gradient of those steps whose bits are set in `counted`.
    DEVICE T finish(double& carry, u32 counted) {
        T before = carry, grad_gamma = 0;
        carry = map()(carry);
#pragma unroll
        for (int i = 0; i < RUN; i++) {
            const Link<T> link = estimator.link(planes[i]);
            const T y = i == RUN - 1 ? T(carry) : link(T(estimator.decay), before);
            if constexpr (Estimator::HAS_GRAD_GAMMA) {
                if (counted >> i & 1) grad_gamma += estimator.grad_gamma(planes[i], before);
            }
            estimator.finish(planes[i], y, before);
#pragma unroll
            for (int k = 0; k < Estimator::OUTPUTS; k++) shared[k][slot + i] = planes[i][k];
            before = y;
        }
        return grad_gamma;
    }

  private:
    const Estimator& estimator;
    Shared& shared;
    u32 slot;
    T planes[RUN][Estimator::PLANES];

    DEVICE static double power(double base, int exponent) {
        static_assert(RUN == 4);
        const double square = base * base;
        const double even = exponent == 4 ? square * square : exponent >= 2 ? square : 1;
        return exponent % 2 ? even * base : even;
    }
};

// Numbers blocks in the order in which they start, so that a block waits only for running ones.
static DEVICE u32 take_ticket(Words* scratch) {
    SHARED u32 ticket;
    if (thread_index() == 0) ticket = fetch_increment(reinterpret_cast<u32*>(global(scratch)));
    sync_block();
    return ticket;
}

// How a launch is cut up. A band is the rows of one tile, and tiles count in the order of the scan.
template <u32 STEPS_PER_THREAD> struct Grid {
    const Args& args;
    u32 threads_per_row = 1 << args.log2_threads_per_row;
    u32 log2_rows = __builtin_ctz(BLOCK) - args.log2_threads_per_row;
    u32 log2_steps = __builtin_ctz(STEPS_PER_THREAD) + args.log2_threads_per_row;
    u32 bands = ((args.rows - 1) >> log2_rows) + 1;
    u32 tiles = ((args.steps - 1) >> log2_steps) + 1;

    DEVICE i64 first_row(u32 band) const { return i64(band) << log2_rows; }
    DEVICE i64 first_step(u32 tile) const {
        return i64(args.backward ? tiles - 1 - tile : tile) << log2_steps;
    }

    // This thread's row, and its place among that row's threads.
    DEVICE i64 row(u32 band) const {
        return first_row(band) + (fresh(thread_index()) >> args.log2_threads_per_row);
    }
    DEVICE u32 position() const { return fresh(thread_index()) & (threads_per_row - 1); }

    // Those of this thread's row: set 0 is for the scan, and set 1 for gamma's gradient.
    DEVICE Words* entries(u32 band, int set) const {
        const i64 own = row(band);
        return own < args.rows ? args.scratch + 1 + (set * args.rows + own) * tiles : nullptr;
    }

    // A bit for each of this thread's steps that lies in the row, and is not the first of the scan.
    DEVICE u32 steps_with_predecessor(u32 tile) const {
        const i64 left = args.steps - first_step(tile);
        const int size = 1 << log2_steps, steps = left < size ? left : size;
        // A backward scan meets the padding first.
        const int begin = tile > 0 ? 0 : args.backward ? size - steps + 1 : 1;
        const int end = args.backward ? size : steps;
        const auto bits_before = [&](int step) {
            const int count = step - position() * STEPS_PER_THREAD, most = STEPS_PER_THREAD;
            return (1u << (count < 0 ? 0 : count < most ? count : most)) - 1;
        };
        return bits_before(end) & ~bits_before(begin);
    }
};

template <class T, class Estimator> static DEVICE void scan(const Args& args) {
    using Map = ::Map<Estimator::HAS_EPISODES>;
    using Run = ::Run<T, Estimator>;
    using Tile = ::Tile<T, Estimator>;
    constexpr u32 STEPS = Tile::STEPS_PER_THREAD;
    SHARED typename Tile::Shared shared;

    const Grid<STEPS> grid{args};
    const u32 threads = grid.threads_per_row;
    u32 band = block_index(), tile = 0;
    if (args.scratch) {
        // Bands take turns, so with many of them a tile's predecessors have finished long before.
        const u32 ticket = take_ticket(args.scratch);
        band = ticket % grid.bands, tile = ticket / grid.bands;
    }
    const Estimator estimator(args, grid.row(band));

    double tile_carry = 0, grad_gamma = 0;
#pragma nounroll
    for (;; tile++) {
        Tile(args, grid.first_row(band), grid.first_step(tile)).load(estimator, shared);
        sync_block();

        const u32 slot = Tile::slot(thread_index() * STEPS);
        Map own = Run(estimator, shared, slot).map();
#pragma unroll
        for (u32 i = RUN; i < STEPS; i += RUN) own = own.then(Run(estimator, shared, slot + i).map());

        const Joined<Map> joined = join_threads(own, threads);
        if (args.scratch) tile_carry = join_tiles(grid.entries(band, 0), tile, joined.all, threads);
        double carry = joined.before(tile_carry);
        tile_carry = joined.all(tile_carry);

        const u32 counted = Estimator::HAS_GRAD_GAMMA ? grid.steps_with_predecessor(tile) : 0;
#pragma unroll 2
        for (u32 i = 0; i < STEPS; i += RUN) {
            const T share = Run(estimator, shared, slot + i).finish(carry, counted >> i);
            if (Estimator::HAS_GRAD_GAMMA) grad_gamma += share;
        }
        sync_block();

        // A thread loads the next tile into the slots that it stores from, so no barrier follows.
        Tile(args, grid.first_row(band), grid.first_step(tile)).store(shared);
        if (args.scratch || tile == grid.tiles - 1) break;
    }

    if constexpr (Estimator::HAS_GRAD_GAMMA) {
        // A plain sum is a scan too, which the row's last tile completes.
        const Map total = join_threads(Map{grad_gamma, 1}, threads).all;
        const double earlier = args.scratch ? join_tiles(grid.entries(band, 1), tile, total, threads) : 0;
        if (tile == grid.tiles - 1 && grid.position() == 0 && grid.row(band) < args.rows) {
            global(args.grad_gamma)[grid.row(band)] = total(earlier);
        }
    }
}

// Four blocks to a multiprocessor allow 64 registers, and three allow 80.
#define KERNELS(name, Estimator)                                                          \
    KERNEL(BLOCK, 4) name##_f32(const Args args) { scan<float, Estimator<float>>(args); } \
    KERNEL(BLOCK, 3) name##_f64(const Args args) { scan<double, Estimator<double>>(args); }

KERNELS(sum, Sum)
KERNELS(sum_grad, SumGrad)
KERNELS(gae, Gae)
KERNELS(masked_gae, MaskedGae)
