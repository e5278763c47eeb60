// The estimators: the arithmetic of one step. They know nothing of memory or of other threads.
//
// Each has
// - FLOATS, FLAGS and OUTPUTS: how many of the arrays in `Args` it uses;
// - PLANES: how many numbers a step keeps in shared memory;
// - `stage`, which makes those from the step's inputs. Past a row's end all inputs are zero;
// - `decay` and `link`, which give the step's place in the recurrence;
// - `finish`, which overwrites the first planes with the outputs, given the scan's value at the
//   step and the one `before` it.
#pragma once

#include "args.h"

// y = a + decay * weight * (the y scanned before).
template <class T> struct Link {
    T a, weight = 1;
    // At an episode's end y = a. It is a select, since zero times NaN would let one into another.
    bool cuts = false;
    // At a masked step y stays as it was, and `a` is zero.
    bool skips = false;

    DEVICE T operator()(T decay, T y) const {
        return skips ? y : cuts ? a : multiply_add(decay * weight, y, a);
    }
};

// The host cannot check a discount that lives on the device, so a bad one gives NaN.
template <class T> DEVICE T checked(T discount) {
    return discount >= 0 && discount <= 1 ? discount : T(__builtin_nan(""));
}

// The discounted cumulative sum of x.
template <class T> struct Sum {
    static constexpr int FLOATS = 1, FLAGS = 0, PLANES = 1, OUTPUTS = 1;
    static constexpr bool HAS_EPISODES = false, HAS_GRAD_GAMMA = false;

    double decay;

    DEVICE Sum(const Args& args, i64 row) : decay(args.gamma) {
        if (args.row_gammas && row < args.rows) decay = checked(global(args.row_gammas)[row]);
    }

    DEVICE void stage(const T* floats, const bool*, T* planes) const { planes[0] = floats[0]; }
    DEVICE Link<T> link(const T* planes) const { return {planes[0]}; }
    DEVICE void finish(T* planes, T y, T) const { planes[0] = y; }
};

// The gradient of a sum, from grad_y and y. That of x is the sum of grad_y in the other direction.
template <class T> struct SumGrad : Sum<T> {
    static constexpr int FLOATS = 2, PLANES = 2;
    static constexpr bool HAS_GRAD_GAMMA = true;

    using Sum<T>::Sum;

    DEVICE void stage(const T* floats, const bool*, T* planes) const {
        planes[0] = floats[0];
        planes[1] = floats[1];
    }

    // The step's share of gamma's gradient.
    DEVICE T grad_gamma(const T* planes, T before) const { return before * planes[1]; }
};

// Generalized advantages and the returns, from reward, value, next_value and perhaps discount, and
// the flags terminated and truncated.
template <class T> struct Gae {
    static constexpr int FLOATS = 4, FLAGS = 2, PLANES = 3, OUTPUTS = 2;
    static constexpr bool HAS_EPISODES = true, HAS_GRAD_GAMMA = false;
    static constexpr T CUT = -1;

    double decay;
    // Gamma is their sum. Rounded to f32 alone, it would bias every delta the same way.
    T gamma, gamma_rest;
    bool has_discount;

    DEVICE Gae(const Args& args, i64)
        : decay(args.gamma * args.lambda), gamma(args.gamma), gamma_rest(args.gamma - gamma),
          has_discount(args.floats[3]) {}

    DEVICE void stage(const T* floats, const bool* flags, T* planes) const {
        const T reward = floats[0], value = floats[1], next_value = floats[2];
        const T discount = has_discount ? checked(floats[3]) : 1;
        const bool terminated = flags[0] || discount == 0, truncated = flags[1];
        const T future = terminated ? 0 : discount * next_value;
        planes[0] = multiply_add(gamma, future, -value) + reward;
        if (sizeof(T) < sizeof(double)) planes[0] = multiply_add(gamma_rest, future, planes[0]);
        planes[1] = value;
        planes[2] = terminated || truncated ? CUT : discount;
    }

    DEVICE Link<T> link(const T* planes) const {
        return {.a = planes[0], .weight = planes[2], .cuts = planes[2] == CUT};
    }

    DEVICE void finish(T* planes, T y, T) const {
        planes[0] = y;
        planes[1] += y;
    }
};

// Generalized advantages over the unmasked steps, from reward, value and the flag mask.
//
// The scan carries value + lambda * advantage of the next unmasked step, so that one number
// crosses a hole: advantage = reward - value + gamma * carry.
template <class T> struct MaskedGae {
    static constexpr int FLOATS = 2, FLAGS = 1, PLANES = 3, OUTPUTS = 1;
    static constexpr bool HAS_EPISODES = false, HAS_GRAD_GAMMA = false;

    double decay;
    T gamma, lambda, one_minus_lambda;

    DEVICE MaskedGae(const Args& args, i64)
        : decay(args.gamma * args.lambda), gamma(args.gamma), lambda(args.lambda),
          one_minus_lambda(1 - args.lambda) {}

    DEVICE void stage(const T* floats, const bool* flags, T* planes) const {
        const T reward = floats[0], value = floats[1];
        planes[0] = reward - value;
        planes[1] = flags[0] ? multiply_add(lambda, reward, one_minus_lambda * value) : 0;
        planes[2] = flags[0];
    }

    DEVICE Link<T> link(const T* planes) const { return {.a = planes[1], .skips = planes[2] == 0}; }

    DEVICE void finish(T* planes, T, T before) const {
        planes[0] = planes[2] == 0 ? 0 : multiply_add(gamma, before, planes[0]);
    }
};
