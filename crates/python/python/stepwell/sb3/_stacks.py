"""Taking apart the frame stacks that SB3 hands over, and making sure that nothing is lost by it.

A wrapper joins the frames on the first or the last axis, and starts an episode with zeros or with
copies of its first frame. SB3 tells a buffer none of that. So each observation starts with a list
of the `Stack`s that its shape allows, and every add strikes out those that would not give its
observations back. If none is left, the observations are not stacks.

With a depth of 3, the episode `007 078 789` leaves `pad="zeros"`, and `777 778 789` leaves
`pad="repeat"`. `000 008 089` leaves both, and then either is right.
"""

import math

import numpy as np

from stepwell._options import Stack
from stepwell._types import Array


def possible_stacks(column: str, shape: tuple[int, ...], depth: int) -> list[Stack]:
    """The shorter axis comes first: it is the channel axis of an image."""
    axes = sorted([-1, 0], key=shape.__getitem__) if shape else []
    stacks = [
        Stack(depth, pad=pad, axis=axis)
        for axis in axes
        if shape[axis] % depth == 0
        for pad in ("zeros", "repeat")
    ]
    if not stacks:
        raise ValueError(
            f"`frame_stack` is {depth}, but `{column}` has shape {list(shape)}: expected a stack "
            f"of frames, whose first or last axis is a multiple of {depth}"
        )
    return stacks


def differs(first: Array, second: Array) -> Array:
    """For each environment, whether its bytes differ. So a NaN equals itself."""
    unequal = first.view(np.uint8) != second.view(np.uint8)
    return np.asarray(unequal.reshape(len(first), -1).any(axis=1))


def fitting_stacks(
    column: str, stacks: list[Stack], obs: Array, next_obs: Array, starts: Array
) -> list[Stack]:
    """Those of `stacks` that give this step back. They share one axis, which fixes a frame's shape.

    `starts` has the environments whose episodes start with `obs`.
    """
    problem = f"`frame_stack` is {stacks[0].depth}, but `{column}`"
    moving = [stack for stack in stacks if _moves_on(_frames(obs, stack), _frames(next_obs, stack))]
    if not moving:
        raise ValueError(
            f"{problem} is not such a stack: the next observation should be this one without its "
            "oldest frame, and with a new one. `VecFrameStack` gives that, unless a wrapper around "
            "it changes observations, or a step was skipped because `learn` stopped early"
        )
    fitting = [stack for stack in moving if _is_padded(_frames(obs, stack)[starts], stack)]
    if not fitting:
        paddings = " or ".join(sorted({repr(stack.pad) for stack in moving}))
        raise ValueError(
            f"{problem} neither goes on from the step before nor starts an episode, with one frame "
            f"after a padding of {paddings}: reset the environment before the first add"
        )
    return [stack for stack in fitting if stack.axis == fitting[0].axis]


def newest_frame(obs: Array, stack: Stack) -> Array:
    """Of each environment's stack."""
    if stack.axis == 0:
        return obs[:, -(obs.shape[1] // stack.depth) :]
    return obs[..., -(obs.shape[-1] // stack.depth) :]


def _frames(obs: Array, stack: Stack) -> Array:
    """The bytes of `obs` as `[environment, frame, ...]`."""
    pixels = 1 if stack.axis == 0 else math.prod(obs.shape[1:-1])
    return obs.view(np.uint8).reshape(len(obs), pixels, stack.depth, -1).swapaxes(1, 2)


def _moves_on(frames: Array, next_frames: Array) -> bool:
    return np.array_equal(frames[:, 1:], next_frames[:, :-1])


def _is_padded(frames: Array, stack: Stack) -> bool:
    return bool((frames[:, :-1] == (0 if stack.pad == "zeros" else frames[:, -1:])).all())
