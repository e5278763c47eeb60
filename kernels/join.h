// Joins the threads of a row: in a warp, in a block, and across blocks. All of this is f64.
#pragma once

#include "args.h"

// What some consecutive steps do to the y that enters them: a + b * y, or a if an episode ends there.
template <bool HAS_EPISODES> struct Map {
    double a, b;

    static constexpr double CUT = -1;

    DEVICE static Map identity() { return {0, 1}; }
    // Compares the high word as an integer, which consumer cards do far faster.
    DEVICE bool cuts() const {
        return HAS_EPISODES && __builtin_bit_cast(u64, b) >> 32 == __builtin_bit_cast(u64, CUT) >> 32;
    }
    DEVICE double operator()(double y) const { return cuts() ? a : multiply_add(b, y, a); }
    DEVICE Map then(Map later) const {
        return {later(a), cuts() || later.cuts() ? CUT : b * later.b};
    }
    DEVICE Map of_lane(u32 lane) const { return {shuffle(a, lane), shuffle(b, lane)}; }
};

// Of a row's threads: the map of those before this one, and of them all.
template <class Map> struct Joined {
    Map before, all;
};

// For each group of `lanes` neighbouring lanes, a power of two.
template <class Map> DEVICE Joined<Map> join_lanes(Map map, u32 lanes) {
    const u32 thread = thread_index(), position = thread & (lanes - 1);
#pragma nounroll
    for (u32 span = 1; span < lanes; span *= 2) {
        const Map earlier = map.of_lane(thread - span);
        if (position >= span) map = earlier.then(map);
    }
    const Map before = map.of_lane(thread - 1);
    return {position == 0 ? Map::identity() : before, map.of_lane(thread | (lanes - 1))};
}

// For each group of `threads` neighbouring threads. A barrier must come between two calls.
template <class Map> static DEVICE Joined<Map> join_threads(Map map, u32 threads) {
    SHARED Map warp_maps[BLOCK / WARP];
    const Joined<Map> in_warp = join_lanes(map, threads < WARP ? threads : WARP);
    if (threads <= WARP) return in_warp;

    const u32 warp = thread_index() / WARP, warps = threads / WARP;
    if (thread_index() % WARP == 0) warp_maps[warp] = in_warp.all;
    sync_block();
    const u32 first = warp & ~(warps - 1);
    const Joined<Map> of_warps = join_lanes(warp_maps[first + (thread_index() & (warps - 1))], warps);
    return {of_warps.before.of_lane(warp - first).then(in_warp.before), of_warps.all};
}

// A word of zeros is one that has not been written, so an entry needs no flag and no fence. It holds
// the complement of its number. Only a NaN has all bits set, and with one fewer it is still a NaN.
template <class Map> DEVICE void publish(Words* entry, Map map) {
    const u64 a = ~__builtin_bit_cast(u64, map.a), b = ~__builtin_bit_cast(u64, map.b);
    store_relaxed(entry, {a ? a : 1, b ? b : 1});
}

template <class Map> DEVICE Map wait_for(const Words* entry) {
    Words words;
    do {
        words = load_relaxed(entry);
    } while (!words.first || !words.second);
    return {__builtin_bit_cast(double, ~words.first), __builtin_bit_cast(double, ~words.second)};
}

// The y that enters `tile`, whose own map is `own`, for a group of `lanes` lanes. `entries` has one
// for each tile of the row, or is null if the group has no row.
//
// Write the tile's number in base `lanes`. Each digit stands for that many spans of earlier tiles,
// whose maps the lanes read at once. A tile publishes the map of the longest span that it ends.
// In base 10, tile 213 reads the entries of
//
//     210, 211, 212   one tile each
//     209             tiles 200 to 209
//     99, 199         a hundred tiles each
//
// So no chain of waits is longer than the number has digits, and the order in which maps are
// composed does not depend on timing, as it does in the look-back of Merrill and Garland (2016).
template <class Map> DEVICE double look_back(Words* entries, u32 tile, Map own, u32 lanes) {
    const u32 position = thread_index() & (lanes - 1), log2_lanes = 31 - __builtin_clz(lanes);
    Map earlier = Map::identity();
    bool published = false;
#pragma nounroll
    for (u32 log2_span = 0, spans = tile;; log2_span += log2_lanes, spans >>= log2_lanes) {
        const u32 digit = spans & (lanes - 1);
        if (!published && digit != lanes - 1) {
            if (entries && position == 0) publish(&entries[tile], earlier.then(own));
            published = true;
        }
        if (spans == 0) return earlier.a;
        Map span = Map::identity();
        if (entries && position < digit) {
            span = wait_for<Map>(&entries[((spans - digit + position + 1) << log2_span) - 1]);
        }
        earlier = join_lanes(span, lanes).all.then(earlier);
    }
}

// `look_back` for each group of `threads` threads. A barrier must come between two calls.
template <class Map>
static DEVICE double join_tiles(Words* entries, u32 tile, Map own, u32 threads) {
    SHARED double carries[BLOCK / WARP];
    const u32 lanes = threads < WARP ? threads : WARP, first = thread_index() & ~(threads - 1);
    double carry = 0;
    if (thread_index() - first < lanes) carry = look_back(entries, tile, own, lanes);
    if (threads <= WARP) return carry;

    if (thread_index() == first) carries[first / WARP] = carry;
    sync_block();
    return carries[first / WARP];
}
