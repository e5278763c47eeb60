// Moves a tile between global memory, in whatever layout, and shared memory, where each thread finds
// its own steps in the order of the scan.
//
// In global memory a tile is some lines: rows if time is contiguous, and otherwise time steps.
// Neighbouring threads take neighbouring vectors of a line, so a warp's accesses are coalesced.
#pragma once

#include "args.h"

template <class T, class Estimator> class Tile {
  public:
    static constexpr int PLANES = Estimator::PLANES;
    static constexpr u32 STEPS_PER_THREAD = steps_per_thread(PLANES * sizeof(T));
    static constexpr u32 LOG2_STEPS_PER_THREAD = __builtin_ctz(STEPS_PER_THREAD);

    // The gaps after each thread's steps and each warp's spread the accesses over all the banks.
    static constexpr u32 slot(u32 index) {
        return index + index / STEPS_PER_THREAD + 2 * (index / (WARP * STEPS_PER_THREAD));
    }

    using Shared = T[PLANES][slot(BLOCK * STEPS_PER_THREAD)];

    DEVICE Tile(const Args& args, i64 first_row, i64 first_step) : args(args) {
        const u32 log2_steps = args.log2_threads_per_row + LOG2_STEPS_PER_THREAD;
        const u32 log2_rows = __builtin_ctz(BLOCK) - args.log2_threads_per_row;
        const Axis rows = {at_most(args.rows - first_row, 1 << log2_rows), log2_rows, log2_steps};
        const Axis steps = {at_most(args.steps - first_step, 1 << log2_steps), log2_steps, 0};
        reversal = args.backward ? (1 << log2_steps) - 1 : 0;
        if (args.time_major) {
            lines = steps, columns = rows;
            pitch = args.rows, origin = first_step * pitch + first_row;
            slot_stride = slot(1 << log2_steps);
        } else {
            lines = rows, columns = steps;
            pitch = args.steps, origin = first_row * pitch + first_step;
            slot_stride = args.backward ? -1 : 1;
        }
    }

    DEVICE void load(const Estimator& estimator, Shared& shared) const {
        if (args.aligned) {
            load<WIDE, STEPS_PER_THREAD / WIDE>(estimator, shared, first_vector<WIDE>());
        } else {
            constexpr int BATCH = STEPS_PER_THREAD / 2;
#pragma nounroll
            for (u32 done = 0; done < STEPS_PER_THREAD; done += BATCH) {
                // A cursor that lived through the loop would become one for each array.
                Cursor from = first_vector<1>();
                from.advance(fresh(done));
                load<1, BATCH>(estimator, shared, from);
            }
        }
    }

    DEVICE void store(const Shared& shared) const {
        if (args.aligned) {
            Cursor to = first_vector<WIDE>();
#pragma unroll
            for (u32 i = 0; i < STEPS_PER_THREAD / WIDE; i++, to.advance()) store<WIDE>(shared, to);
        } else {
            Cursor to = first_vector<1>();
#pragma unroll 2
            for (u32 i = 0; i < STEPS_PER_THREAD; i++, to.advance()) store<1>(shared, to);
        }
    }

  private:
    // The steps in a vector of 16 bytes.
    static constexpr int WIDE = 16 / sizeof(T);

    template <int WIDTH> using Vector = T __attribute__((ext_vector_type(WIDTH)));

    struct Axis {
        // How much of it lies inside the arrays.
        int count;
        u32 log2_size;
        // Its place in a step's index in the tile, which counts row by row.
        u32 shift;
    };

    // Goes through a thread's vectors, which are evenly spaced along one axis.
    struct Cursor {
        i64 offset, offset_stride;
        u32 index, index_stride;
        // What is left of that axis.
        int left, stride;

        // Without a short circuit, an access is predicated and needs no branch.
        DEVICE bool exists_in(const void* array) const { return (left > 0) & (array != nullptr); }
        DEVICE void advance(int count = 1) {
            offset += count * offset_stride, index += count * index_stride, left -= count * stride;
        }
    };

    const Args& args;
    Axis lines, columns;
    i64 origin, pitch;
    // The bits to flip in an index, so that a row starts where its scan does.
    u32 reversal;
    // From one step of a vector to the next, in shared memory.
    int slot_stride;

    DEVICE static int at_most(i64 count, int limit) { return count < limit ? count : limit; }

    // The block goes down the lines, unless they are too wide for it. Then they are rows, and each
    // row's own threads go along it.
    template <int WIDTH> DEVICE Cursor first_vector() const {
        const u32 thread = fresh(thread_index());
        const u32 log2_vectors = columns.log2_size - __builtin_ctz(WIDTH);
        const bool along = 1 << log2_vectors > BLOCK;
        const u32 log2_threads = along ? args.log2_threads_per_row : log2_vectors;
        const int line = thread >> log2_threads, column = (thread - (line << log2_threads)) * WIDTH;
        const int stride = along ? WIDTH << log2_threads : BLOCK >> log2_threads;
        const int lines_left = lines.count - line, columns_left = columns.count - column;
        return {
            .offset = origin + line * pitch + column,
            .offset_stride = along ? stride : stride * pitch,
            .index = u32(line << lines.shift | column << columns.shift),
            .index_stride = u32(along ? stride : stride << lines.shift),
            .left = lines_left <= 0 || columns_left <= 0 ? 0 : along ? columns_left : lines_left,
            .stride = stride,
        };
    }

    // One byte for each step.
    template <int WIDTH> DEVICE static u32 load_flags(const u8* first) {
        if (WIDTH == 4) return *reinterpret_cast<const u32*>(first);
        return WIDTH == 2 ? *reinterpret_cast<const u16*>(first) : *first;
    }

    // All the loads come before the first use, so that they are in flight together.
    template <int WIDTH, int COUNT>
    DEVICE void load(const Estimator& estimator, Shared& shared, Cursor from) const {
        Vector<WIDTH> floats[COUNT][Estimator::FLOATS] = {};
        u32 flags[COUNT][2] = {};
        Cursor to = from;
#pragma unroll
        for (int i = 0; i < COUNT; i++, from.advance()) {
#pragma unroll
            for (int k = 0; k < Estimator::FLOATS; k++) {
                if (!from.exists_in(args.floats[k])) continue;
                const T* array = global(static_cast<const T*>(args.floats[k]));
                floats[i][k] = *reinterpret_cast<const Vector<WIDTH>*>(array + from.offset);
            }
#pragma unroll
            for (int k = 0; k < Estimator::FLAGS; k++) {
                if (!from.exists_in(args.flags[k])) continue;
                flags[i][k] = load_flags<WIDTH>(global(args.flags[k]) + from.offset);
            }
        }
#pragma unroll
        for (int i = 0; i < COUNT; i++, to.advance()) {
            const u32 first = slot(to.index ^ reversal);
#pragma unroll
            for (int j = 0; j < WIDTH; j++) {
                T step_floats[Estimator::FLOATS], planes[PLANES];
#pragma unroll
                for (int k = 0; k < Estimator::FLOATS; k++) step_floats[k] = floats[i][k][j];
                const u32 byte = 0xFFu << 8 * j;
                const bool step_flags[] = {(flags[i][0] & byte) != 0, (flags[i][1] & byte) != 0};
                estimator.stage(step_floats, step_flags, planes);
#pragma unroll
                for (int k = 0; k < PLANES; k++) shared[k][first + j * slot_stride] = planes[k];
            }
        }
    }

    template <int WIDTH> DEVICE void store(const Shared& shared, const Cursor& to) const {
        const u32 first = slot(to.index ^ reversal);
#pragma unroll
        for (int k = 0; k < Estimator::OUTPUTS; k++) {
            Vector<WIDTH> values;
#pragma unroll
            for (int j = 0; j < WIDTH; j++) values[j] = shared[k][first + j * slot_stride];
            if (!to.exists_in(args.outputs[k])) continue;
            T* array = global(static_cast<T*>(args.outputs[k]));
            *reinterpret_cast<Vector<WIDTH>*>(array + to.offset) = values;
        }
    }
};
