"""Saving a run as it goes."""

from __future__ import annotations

import glob
import os
import time
import uuid
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ppl.errors import ModelError
from ppl.trace.building import settings_of
from ppl.trace.resuming import Earlier

if TYPE_CHECKING:
    import xarray as xr

INTERVAL = 2.0  # the least number of seconds between checkpoints
SLACK = 10  # and the least, as a multiple of the time that one takes


class Checkpoint:
    """A file that always holds a whole trace: each version is written aside, then renamed."""

    def __init__(self, path: Any, earlier: Earlier | None) -> None:
        self.path, self.due = Path(path).resolve(), 0.0
        if self.path.exists() and not (earlier and self._precedes(earlier)):
            raise ModelError(
                f"{path} exists, and would be overwritten. If it is this run's checkpoint, add "
                f"resume={str(path)!r}. Otherwise choose another path."
            )
        if not (self.path.parent.is_dir() and os.access(self.path.parent, os.W_OK)):
            raise ModelError(f"The checkpoint needs a folder to write in, not {self.path.parent}.")
        self.written = self._stamp()
        for left in self.path.parent.glob(f".{glob.escape(self.path.name)}.{'?' * 32}.partial"):
            left.unlink(missing_ok=True)  # by a run that was killed as it wrote

    def _stamp(self) -> tuple[int, ...] | None:
        found = self.path.stat() if self.path.exists() else None
        return found and (found.st_ino, found.st_size, found.st_mtime_ns)

    def _precedes(self, earlier: Earlier) -> bool:
        import xarray as xr

        try:
            with xr.open_datatree(self.path, engine="h5netcdf") as saved:
                settings = settings_of(saved)
        except (OSError, ValueError):
            return False
        return earlier.continues(settings)

    def update(self, build: Callable[[], xr.DataTree], force: bool = False) -> None:
        """Save if it is time to. Saving takes at most a tenth of the run."""
        if (began := time.perf_counter()) < self.due and not force:
            return
        try:
            self._write(build().to_netcdf(engine="h5netcdf"))
        except OSError as error:
            if not (self.due or force):  # no draws are lost by stopping now
                raise
            message = f"Could not update {self.path}, so it stays as it was: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        now = time.perf_counter()  # the first save is slowed by imports, so it says nothing
        self.due = now + max(INTERVAL, SLACK * (now - began) if self.due else 0)

    def _write(self, content: Any) -> None:
        aside = self.path.with_name(f".{self.path.name}.{uuid.uuid4().hex}.partial")
        try:
            with open(aside, "xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            if self._stamp() not in (None, self.written):
                raise FileExistsError("something else has written to it")
            os.replace(aside, self.path)
            self.written = self._stamp()
        finally:
            aside.unlink(missing_ok=True)
