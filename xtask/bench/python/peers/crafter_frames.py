"""Records random play of Crafter as FOLDER/crafter.u8: colour 64 x 64 frames, end to end."""

import random
import sys
from pathlib import Path

import crafter

FRAMES = 1500


def record() -> bytes:
    world, dice = crafter.Env(seed=1), random.Random(1)
    frames, done = [], True
    for _ in range(FRAMES):
        if done:
            frame, done = world.reset(), False
        else:
            frame, _, done, _ = world.step(dice.randrange(world.action_space.n))
        frames.append(frame.tobytes())
    return b"".join(frames)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "crafter.u8"
    if not path.exists() or path.stat().st_size != FRAMES * 64 * 64 * 3:
        path.write_bytes(record())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
