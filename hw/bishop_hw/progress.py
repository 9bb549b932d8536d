"""Progress of long work: a bar on a terminal, and now and then a line in a log."""

import io
import logging
import sys
import time
from typing import Any

from tqdm import tqdm

logger = logging.getLogger(__name__)

LOG_SECONDS = 10.0


class Progress(tqdm):
    """It takes tqdm's arguments. Work that ends within `LOG_SECONDS` logs nothing."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._logged = not (sys.stderr and sys.stderr.isatty())
        if self._logged:
            options |= {"file": io.StringIO(), "ncols": 0, "position": 0, "miniters": 0, "delay": 0}
        self._last_line = time.monotonic()
        super().__init__(*arguments, **{"leave": False, **options})

    def display(self, msg: str | None = None, pos: int | None = None) -> Any:
        if not self._logged:
            return super().display(msg, pos)
        # tqdm clears its line with an empty message.
        if msg is None and time.monotonic() >= self._last_line + LOG_SECONDS:
            self._last_line = time.monotonic()
            logger.info("%s", self)
        return False
