// All that the kernels need from CUDA, without NVIDIA's headers: for clang, and for the emulator.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

constexpr int WARP = 32;

// Two words that blocks share. Each is read and written whole, but the pair is not.
struct alignas(16) Words {
    u64 first, second;
};

#ifdef __CUDA__

#include <__clang_cuda_builtin_vars.h>

// ptxas keeps to the registers that let `blocks` blocks share a multiprocessor.
#define KERNEL(threads, blocks) \
    extern "C" __attribute__((global, launch_bounds(threads, blocks))) void
#define DEVICE __attribute__((device, always_inline)) inline
#define SHARED __attribute__((shared))

DEVICE u32 thread_index() { return threadIdx.x; }
DEVICE u32 block_index() { return blockIdx.x; }
DEVICE void sync_block() { __syncthreads(); }

// The value that lane `from` passes, counted modulo the warp. Every lane must call this.
DEVICE double shuffle(double value, u32 from) {
    const u64 bits = __builtin_bit_cast(u64, value);
    const u32 low = __nvvm_shfl_sync_idx_i32(~0u, int(bits), from, WARP - 1);
    const u32 high = __nvvm_shfl_sync_idx_i32(~0u, int(bits >> 32), from, WARP - 1);
    return __builtin_bit_cast(double, u64(high) << 32 | low);
}

DEVICE u32 fetch_increment(u32* counter) {
    return __nvvm_atom_add_gen_i(reinterpret_cast<int*>(counter), 1);
}

DEVICE Words load_relaxed(const Words* from) {
    Words words;
    asm volatile("ld.relaxed.gpu.v2.u64 {%0, %1}, [%2];"
                 : "=l"(words.first), "=l"(words.second) : "l"(from) : "memory");
    return words;
}

DEVICE void store_relaxed(Words* to, Words words) {
    asm volatile("st.relaxed.gpu.v2.u64 [%0], {%1, %2};"
                 : : "l"(to), "l"(words.first), "l"(words.second) : "memory");
}

// Says that a pointer is to global memory, which the compiler cannot see of one inside a struct.
template <class T> DEVICE T* global(T* pointer) {
    return (T*)(__attribute__((address_space(1))) T*)(u64)pointer;
}

// `value`, as if it were new. What follows from it is computed again, not held in registers.
DEVICE u32 fresh(u32 value) {
    asm volatile("" : "+r"(value));
    return value;
}

#else

#define KERNEL(threads, blocks) extern "C" void
#define DEVICE inline
// A resident block is one thread of the host.
#define SHARED static thread_local

u32 thread_index();
u32 block_index();
void sync_block();
double shuffle(double value, u32 from);
u32 fetch_increment(u32* counter);
Words load_relaxed(const Words* from);
void store_relaxed(Words* to, Words words);
template <class T> T* global(T* pointer) { return pointer; }
inline u32 fresh(u32 value) { return value; }

#endif

DEVICE float multiply_add(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
DEVICE double multiply_add(double a, double b, double c) { return __builtin_fma(a, b, c); }
