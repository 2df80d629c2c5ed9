"""Times the contenders in turns, so that changes in the machine's speed affect all alike."""

import statistics
import time
from collections.abc import Callable, Mapping

# Idle workers of one library spin for a while, and would take a core from the next.
_QUIET_CHECK_SECONDS = 0.01
_LONGEST_WAIT_SECONDS = 0.5


def wait_for_idle_threads() -> None:
    deadline = time.perf_counter() + _LONGEST_WAIT_SECONDS
    while time.perf_counter() < deadline:
        before = time.process_time()
        time.sleep(_QUIET_CHECK_SECONDS)
        if time.process_time() - before < _QUIET_CHECK_SECONDS / 4:
            return


def median_seconds(action: Callable[[], object], seconds: float) -> float:
    """The median time of a call, over about `seconds`.

    The first call only warms up, unless it alone takes more than four times that long.
    """
    samples: list[float] = []
    deadline = time.perf_counter() + seconds
    while True:
        start = time.perf_counter()
        action()
        end = time.perf_counter()
        samples.append(end - start)
        if end > deadline and (len(samples) > 1 or samples[0] > 4 * seconds):
            return statistics.median(samples[1:] or samples)


def take_turns(
    measurements: Mapping[str, Callable[[], float]], rounds: int, budget_seconds: float
) -> dict[str, list[float]]:
    """Takes every measurement once in each of `rounds` rounds, or until the budget runs out."""
    samples: dict[str, list[float]] = {name: [] for name in measurements}
    deadline = time.perf_counter() + budget_seconds
    for _ in range(rounds):
        for name, measure in measurements.items():
            wait_for_idle_threads()
            samples[name].append(measure())
        if time.perf_counter() > deadline:
            break
    return samples
