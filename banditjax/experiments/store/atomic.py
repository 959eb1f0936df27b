"""Writing a file so that no reader, and no kill, ever finds a part of it."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def whole_file(target: Path, draft: Path) -> Iterator[BinaryIO]:
    """Writes to `draft`, which becomes `target` only when it is whole, and on the disk."""
    try:
        with draft.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        target.parent.mkdir(exist_ok=True)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
