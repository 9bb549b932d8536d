"""Hands steps to workers, each once and after the step that it needs."""

from collections import Counter
from collections.abc import Iterable, Iterator

from bishop.sweeping.steps import Failure, Outcome, Step, Workers
from bishop_fpga.tools import Store

POLL_SECONDS = 1.0


class Schedule:
    """Goals start in order. What they need comes from `store` if it can, and is kept there."""

    def __init__(self, goals: Iterable[Step], workers: Workers, store: Store) -> None:
        self._waiting = {goal.key: goal for goal in goals}
        self._workers, self._store = workers, store
        self._running: set[str] = set()
        # Networks are large, so each is in memory only while a waiting goal needs it.
        self._held: dict[str, Outcome] = {}
        self._users = Counter(key for goal in self._waiting.values() for key in _needs(goal))

    def run(self) -> Iterator[dict[str, Outcome]]:
        """Yields the goals that have ended, by key, about once a second or more."""
        while self._waiting or self._running:
            yield self._start_some()
            ended = self._workers.finished(POLL_SECONDS) if self._running else {}
            self._running -= ended.keys()
            for key in ended.keys() & self._users.keys():
                self._held[key] = outcome = ended.pop(key)
                if isinstance(outcome, bytes):
                    self._store.put(key, outcome)
            yield ended

    def _start_some(self) -> dict[str, Outcome]:
        """Returns the goals that cannot start, since what they need has failed."""
        failed: dict[str, Outcome] = {}
        for goal in list(self._waiting.values()):
            if not self._workers.has_room():
                break
            started = self._advance(goal)
            if isinstance(started, Failure):
                failed[goal.key] = started
            elif started is not goal:
                continue
            del self._waiting[goal.key]
            for key in _needs(goal):
                self._users[key] -= 1
                if not self._users[key]:
                    self._held.pop(key, None)
        return failed

    def _advance(self, step: Step) -> Step | Failure | None:
        """Start `step`, or else the first thing that it lacks. Returns the one that started."""
        needed = []
        if need := step.needs:
            if need.key in self._running:
                return None
            outcome = self._held.get(need.key) or self._store.get(need.key)
            if outcome is None:
                return self._advance(need)
            if isinstance(outcome, Failure):
                return outcome
            self._held[need.key] = outcome
            needed.append(outcome)
        self._workers.start(step, step.packed(*needed))
        self._running.add(step.key)
        return step


def _needs(step: Step) -> list[str]:
    return [step.needs.key, *_needs(step.needs)] if step.needs else []
