"""What a row is run under, apart from its inputs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

# By default it is luck whether glibc hands a freed 30 MB output back to the kernel, and faulting
# it in again can cost ten times the op. These settings keep it, for every contender.
KEEP_FREED_MEMORY = {
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": "2000000000",
}


@dataclass(frozen=True)
class Machine:
    """What is fixed when a contender's process starts."""

    allocator: Mapping[str, str] = field(default_factory=KEEP_FREED_MEMORY.copy)
    one_thread: bool = False


@dataclass(frozen=True)
class Pace:
    """How much timing a row gets.

    Attributes:
        least_calls: A turn lasts for at least this many calls.
        least_seconds: And for at least this long.
        outclassed: A peer this many times slower than another takes no more turns.
        most_seconds: Nor does one whose call takes longer than this.
    """

    least_calls: int = 3
    least_seconds: float = 0.25
    outclassed: float = math.inf
    most_seconds: float = math.inf


@dataclass(frozen=True)
class Conditions:
    """The same for every contender. `mode` holds changes to the `Mode` of those that have one."""

    machine: Machine = field(default_factory=Machine)
    pace: Pace = field(default_factory=Pace)
    mode: Mapping[str, object] = field(default_factory=dict)


USUAL = Conditions()
