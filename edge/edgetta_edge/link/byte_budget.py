"""A device's allowance of bytes, for both directions together."""

import copy
import logging
import math
import sys
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from edgetta_shared.files import write_atomically
from edgetta_shared.paths import is_file

log = logging.getLogger("edgetta.link")

_DAY_S = 86_400
_BURST_S = 5.0
# The stored count runs this share of the cap ahead, so it needs few saves and is never too low.
_BOOKED_AHEAD = 0.01
_BOOK_EVERY_S = 600.0
_KEPT_DAYS = 8
_LONGEST_GAP_DAYS = 40


class _Meter(msgspec.Struct):
    day: int
    """The last date that the clock showed, in UTC days since 1970."""
    spent_bytes: int
    format: int = 1
    earlier_days: tuple[int, ...] = ()
    """The other dates that it has shown lately."""
    age_s: float = 0.0
    """How long the device has run on this allowance."""


def _uptime_s() -> float:
    """Time that cannot be set, and goes on while the machine sleeps."""
    if sys.platform == "win32":
        return time.monotonic()
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class ByteBudget:
    """Limits the bytes a second and a day. As the clock may be wrong, a date renews the daily limit
    only if it is new and closely follows a known one. A day of running always renews it.
    """

    def __init__(
        self,
        max_kbps: float | None = None,
        max_daily_mb: float | None = None,
        file: Path | None = None,
        clock: Callable[[], float] = _uptime_s,
        calendar: Callable[[], float] = time.time,
    ) -> None:
        """`file` carries the day's count through restarts."""
        self._rate = max_kbps and max_kbps * 1000 / 8
        self._cap = max_daily_mb * 1e6 if max_daily_mb else math.inf
        self._file, self._clock, self._calendar = max_daily_mb and file, clock, calendar
        self._saved, self._filled_s, self._largest = 0.0, clock(), 0
        self._meter = self._stored()
        self._booked = copy.copy(self._meter)
        self._started_s = self._aged_s = clock()
        self._renewals = 0

    @property
    def limited(self) -> bool:
        return bool(self._rate) or self._cap < math.inf

    def lasts(self, size: int) -> bool:
        """Whether today's budget has `size` bytes left."""
        self._renew_if_due()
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
        meter, booked = copy.copy(self._meter), self._booked
        is_stale = (
            meter.spent_bytes > booked.spent_bytes
            or meter.day != booked.day
            or not 0 <= meter.age_s - booked.age_s < _BOOK_EVERY_S
        )
        if self._file and (exactly or is_stale):
            meter.spent_bytes += 0 if exactly else math.ceil(_BOOKED_AHEAD * self._cap)
            self._booked = meter
            try:
                write_atomically(self._file, msgspec.json.encode(meter))
            except OSError as error:
                log.error("cannot save the day's count of bytes: %s", error)

    def _renew_if_due(self) -> None:
        meter, today, now_s = self._meter, self._today(), self._clock()
        meter.age_s, self._aged_s = meter.age_s + now_s - self._aged_s, now_s
        is_new_day = False
        if today != meter.day:
            seen = (meter.day, *meter.earlier_days)
            is_new_day = (
                today not in seen
                and any(0 < today - day <= _LONGEST_GAP_DAYS for day in seen)
                # One may be due at the start, and one at the first midnight.
                and self._renewals < 2 + (now_s - self._started_s) // _DAY_S
            )
            meter.day = today
            meter.earlier_days = tuple(day for day in seen if day != today)[:_KEPT_DAYS]
        if is_new_day or meter.age_s >= _DAY_S:
            meter.spent_bytes, meter.age_s = 0, 0.0
            self._renewals += is_new_day

    def _today(self) -> int:
        return int(self._calendar() // _DAY_S)

    def _stored(self) -> _Meter:
        if self._file and is_file(self._file):
            try:
                return msgspec.json.decode(self._file.read_bytes(), type=_Meter)
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                log.warning("%s is damaged (%s); counting today from 0", self._file, error)
        return _Meter(self._today(), 0)
