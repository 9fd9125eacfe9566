"""A bar in terminals and notebooks, an occasional line in logs, and nothing for a quick run."""

import sys
import time
from typing import Any


class Progress:
    def __init__(self, name: str, total: int, shown: bool | None) -> None:
        self.name, self.total, self.shown = name, total, shown is not False
        self.live = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
        self.began = time.perf_counter()
        self.due = 0.0 if shown else 0.5 if self.live else 10.0
        self.bar: Any = None
        self.started = False

    def update(self, done: int) -> None:
        if not self.shown or (elapsed := time.perf_counter() - self.began) < self.due:
            return
        self.started = True
        if not self.live:
            print(
                f"{self.name}: {done:,} of {self.total:,} draws in {elapsed:.0f} s", file=sys.stderr
            )
            self.due = max(elapsed + 10, 1.5 * elapsed)
            return
        if self.bar is None:
            from tqdm import tqdm

            self.bar = tqdm(desc=self.name, total=self.total, initial=done, unit=" draws")
        self.bar.total = self.total
        self.bar.update(done - self.bar.n)

    def close(self, done: int) -> None:
        if self.started or not self.due:
            self.due = 0.0
            self.update(done)
        if self.bar is not None:
            self.bar.close()
