"""`python -m stepwell inspect PATH`: what a saved replay or a directory of checkpoints holds."""

import argparse
import os
import sys
import textwrap

from stepwell._native.checkpoint import Checkpoint
from stepwell._native.replay import SavedReplay
from stepwell._types import local_path


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m stepwell")
    about = "describe a saved replay or a directory of checkpoints, without unpickling anything"
    inspect = parser.add_subparsers(required=True, metavar="COMMAND").add_parser(
        "inspect", help=about, description=about
    )
    inspect.add_argument("path", help="a file from `Replay.save`, or a directory of checkpoints")
    inspect.add_argument(
        "--step", type=int, help="the checkpoint to describe (default: the newest)"
    )
    inspect.add_argument("--name", help="the replay in it to describe (default: all)")
    inspect.add_argument(
        "--picture",
        metavar="FILE",
        help="also load the replay, and draw its episodes' returns and some frames (PNG, SVG, PDF)",
    )
    arguments = parser.parse_args()
    try:
        _inspect(
            local_path(arguments.path, "path"), arguments.step, arguments.name, arguments.picture
        )
    except (ImportError, MemoryError, OSError, ValueError) as error:
        sys.exit(f"error: {error}")


def _inspect(path: str, step: int | None, name: str | None, picture: str | None) -> None:
    if os.path.isdir(path):
        replays = _describe_checkpoint(_list_checkpoints(path, step), name)
    elif step is None and name is None:
        replays = [SavedReplay.open(path)]
        print(replays[0].describe().rstrip())
    else:
        raise ValueError(f"--step and --name are for a directory of checkpoints, not for `{path}`")
    if picture is not None:
        if len(replays) != 1:
            raise ValueError(
                f"a picture is of one replay, not {len(replays)}: choose it with --name"
            )
        from stepwell._picture import draw

        draw(replays[0], picture)
        print(f"\nwrote {picture}")


def _list_checkpoints(directory: str, step: int | None) -> Checkpoint:
    """Prints a line for each, and returns the newest of those of `step`."""
    checkpoints = Checkpoint.list(directory)
    for problem in Checkpoint.problems(directory):
        print(f"unreadable: {problem}")
    for checkpoint in checkpoints:
        print(f"checkpoint of step {checkpoint.step()}: {', '.join(checkpoint.names())}")
    for checkpoint in checkpoints:
        if step in (None, checkpoint.step()):
            return checkpoint
    which = "that can be read" if step is None else f"of step {step}"
    raise ValueError(f"`{directory}` holds no checkpoint {which}")


def _describe_checkpoint(checkpoint: Checkpoint, chosen: str | None) -> list[SavedReplay]:
    """Prints its replays, and returns them."""
    names = [name for name in checkpoint.names() if checkpoint.is_part(name)]
    if chosen is not None and chosen not in names:
        raise ValueError(f"--name: expected one of the replays {names}, got {chosen!r}")
    replays = []
    for name in names if chosen is None else [chosen]:
        replays.append(SavedReplay.in_checkpoint(checkpoint, name))
        print(f"\n`{name}` at step {checkpoint.step()}")
        print(textwrap.indent(replays[-1].describe().rstrip(), "  "))
    return replays


if __name__ == "__main__":
    main()
