"""A device's allowance of bytes, for both directions together."""

import logging
import math
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from edgetta_shared.files import write_atomically

log = logging.getLogger("edgetta.link")

_DAY_S = 86_400
_BURST_S = 5.0
# The count on disk runs ahead by this share of the cap, so it is seldom written and never low.
_BOOKED_AHEAD = 0.01


class _Meter(msgspec.Struct):
    day: int
    spent_bytes: int
    format: int = 1


class ByteBudget:
    def __init__(
        self,
        max_kbps: float | None = None,
        max_daily_mb: float | None = None,
        file: Path | None = None,
        clock: Callable[[], float] = time.monotonic,
        calendar: Callable[[], float] = time.time,
    ) -> None:
        """`file` carries the day's count through restarts."""
        self._rate = max_kbps and max_kbps * 1000 / 8
        self._cap = max_daily_mb * 1e6 if max_daily_mb else math.inf
        self._file, self._clock, self._calendar = max_daily_mb and file, clock, calendar
        self._saved, self._filled_s, self._largest = 0.0, clock(), 0
        self._meter = self._stored()
        self._booked = self._meter.spent_bytes

    @property
    def limited(self) -> bool:
        return bool(self._rate) or self._cap < math.inf

    def lasts(self, size: int) -> bool:
        """Whether that much is left for today."""
        if (today := self._today()) > self._meter.day:  # a clock that is set back gives no more
            self._meter, self._booked = _Meter(today, 0), 0
        return self._meter.spent_bytes + size <= self._cap

    def allows(self, size: int) -> bool:
        if self._rate:
            now, self._largest = self._clock(), max(self._largest, size)
            most = max(self._rate * _BURST_S, 2 * self._largest)
            self._saved = min(self._saved + (now - self._filled_s) * self._rate, most)
            self._filled_s = now
        return self.lasts(size) and (not self._rate or self._saved >= size)

    def spend(self, size: int) -> None:
        self._saved -= size
        self._meter.spent_bytes += size

    def book(self, exactly: bool = False) -> None:
        """Bring the file up to date. This may wait for the disk."""
        spent = self._meter.spent_bytes
        if self._file and (exactly or spent > self._booked):
            self._booked = spent + (0 if exactly else math.ceil(_BOOKED_AHEAD * self._cap))
            meter = _Meter(self._meter.day, self._booked)
            try:
                write_atomically(self._file, msgspec.json.encode(meter))
            except OSError as error:
                log.error("cannot save the day's count of bytes: %s", error)

    def _today(self) -> int:
        return int(self._calendar() // _DAY_S)

    def _stored(self) -> _Meter:
        if self._file and self._file.exists():
            try:
                meter = msgspec.json.decode(self._file.read_bytes(), type=_Meter)
                # A day in the future was written under a wrong clock, and would never end.
                return _Meter(min(meter.day, self._today()), meter.spent_bytes)
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                log.warning("%s is damaged (%s); counting today from 0", self._file, error)
        return _Meter(self._today(), 0)
