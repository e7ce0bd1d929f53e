"""What a snapshot says about its latest search for holders, in words."""

from typing import NamedTuple

# By WalkObstacle and WalkOutcome, in snapshot.h.
OBSTACLES = (
    "epochalloc's Python hooks are not installed: use `epochalloc run --`, or `install()`",
    None,
    "a free-threaded build has no GIL to keep its objects still",
    "the layout of this CPython build is not known: those of 3.10 to 3.15 are",
    "EPOCHALLOC_HOLDERS is off",
    "EPOCHALLOC_IDLE=off leaves it no thread to hear the question",
)
LIMITS = (None, "time, EPOCHALLOC_HOLDERS_PAUSE", "memory")


class Walk(NamedTuple):
    walks: int
    obstacle_number: int
    outcome_number: int
    age_ns: int
    pause_ns: int
    objects: int

    @property
    def obstacle(self) -> str | None:
        """Why the process would not answer from outside."""
        return OBSTACLES[self.obstacle_number]

    def note(self) -> str:
        if not self.walks:
            return f"There was no walk: {self.obstacle or 'none was asked for'}."
        age = f", {self.age_ns / 1e9:.0f} s before this snapshot" if self.age_ns > 1e9 else ""
        note = f"The walk of {self.objects:,} objects took {self.pause_ns / 1e6:,.0f} ms{age}."
        if limit := LIMITS[self.outcome_number]:
            note += f" This answer is partial: it gave up at its limit of {limit}."
        return note
