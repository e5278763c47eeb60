"""Takes the folders of the released package and of today's, and fails if programs would break."""

import sys

import griffe

# What griffe takes for public, and no program can have relied on.
NOT_PROMISED = (
    ".Positions.__init__",  # Only a replay makes one.
    ".Replay.__reduce__",  # It raised an error.
)

released, current = (
    griffe.load("stepwell", search_paths=[folder], allow_inspection=False)
    for folder in sys.argv[1:]
)
changes = griffe.find_breaking_changes(released, current)
breaks = [change.explain() for change in changes if not change.obj.path.endswith(NOT_PROMISED)]
sys.exit("\n".join(breaks) or None)
