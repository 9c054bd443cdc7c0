"""The room on SQLite's disk.

Even deleting a job writes to the disk. So a reserve file holds some room, and is given up when the disk fills.
While it is missing, every process takes the store to be full and adds nothing to it.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from bnnverify.app.service.errors import Full

LOG_BYTES = 2 << 20  # SQLite moves its write-ahead log into the file once it is this long.
_RESERVE = 2 * LOG_BYTES


class Room:
    def __init__(self, directory: Path) -> None:
        self._directory, self._reserve = directory, directory / "reserve"

    @property
    def full(self) -> bool:
        return not self._reserve.exists()

    def check(self, adding: int) -> None:
        """Refuse more bytes than fit. They are written twice, and a log that cannot be moved would block deleting."""
        free = shutil.disk_usage(self._directory).free
        if free < LOG_BYTES:
            self.release()
        if adding and (self.full or free < 2 * adding + LOG_BYTES):
            raise Full

    def release(self) -> None:
        self._reserve.unlink(missing_ok=True)

    def reserve(self) -> None:
        """Take the room back, if as much again is left. Random bytes take it up on a compressing disk too."""
        if self.full and shutil.disk_usage(self._directory).free >= 2 * _RESERVE:
            draft = self._reserve.with_suffix(".new")
            with suppress(OSError):
                draft.write_bytes(os.urandom(_RESERVE))
                draft.replace(self._reserve)
            draft.unlink(missing_ok=True)
