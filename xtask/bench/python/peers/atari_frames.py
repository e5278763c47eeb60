"""Records random play of ten Atari games, as the frames that a DQN agent sees.

Each game becomes FOLDER/NAME.u8: grey 84 x 84 frames, end to end. As usual, an action is
repeated for four frames and the last two are merged by their maximum.
"""

import random
import sys
from pathlib import Path

import cv2
import numpy as np
from ale_py import ALEInterface, LoggerMode, roms

GAMES = ["pong", "breakout", "seaquest", "ms_pacman", "space_invaders"]
OTHER_GAMES = ["enduro", "riverraid", "qbert", "beam_rider", "road_runner"]
FRAMES = 5000


def record(game: str) -> bytes:
    ALEInterface.setLoggerMode(LoggerMode.Error)
    emulator = ALEInterface()
    emulator.setInt("random_seed", 1)
    rom = roms.get_rom_path(game)
    if rom is None:
        raise FileNotFoundError(f"ale-py has no ROM for {game}")
    emulator.loadROM(rom)
    actions, dice = emulator.getMinimalActionSet(), random.Random(1)
    frames = []
    for _ in range(FRAMES):
        action, screens = dice.choice(actions), []
        for _ in range(4):
            emulator.act(action)
            screens.append(emulator.getScreenGrayscale())
        screen = np.maximum(screens[-2], screens[-1])
        frames.append(cv2.resize(screen, (84, 84), interpolation=cv2.INTER_AREA).tobytes())
        if emulator.game_over():
            emulator.reset_game()
    return b"".join(frames)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for game in GAMES + OTHER_GAMES:
        path = folder / f"{game}.u8"
        if not path.exists() or path.stat().st_size != FRAMES * 84 * 84:
            path.write_bytes(record(game))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
