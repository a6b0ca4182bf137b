"""Choosing between one thread and all, by timing both while they train.

In a short step, moving data between cores can cost more than parallelism saves. That depends on
whether the cores share a cache, which on a virtual machine changes within seconds. The choice
changes no result.
"""

TRIALS_PER_PERIOD = 48  # The ratio of a period's rows to a trial's.


class ThreadTuner:
    """Alternates a trial of the slower thread count with a longer period of the faster one.

    The next `remaining_rows` rows, of one run or of several, should use `thread_count` threads.
    """

    def __init__(self, max_thread_count: int, trial_size: int, initial_thread_count: int) -> None:
        """The first period is a warm-up, in which a short fit ends before it pays for a trial."""
        self.max_thread_count, self._trial_size = max_thread_count, trial_size
        self._throughputs: dict[int, float] = {}
        self._interval_index = 0
        self._start_interval(initial_thread_count, TRIALS_PER_PERIOD * trial_size)

    def record_slice(self, row_count: int, seconds: float) -> None:
        self._row_count += row_count
        self._seconds += seconds
        self.remaining_rows -= row_count
        if self.remaining_rows > 0:
            return
        self._throughputs[self.thread_count] = self._row_count / self._seconds
        self._interval_index += 1
        if self._interval_index == 1:  # The warm-up may have included compilation.
            self._start_interval(self.thread_count, self._trial_size)
        elif self._interval_index % 2 == 0:
            other_count = self.max_thread_count if self.thread_count == 1 else 1
            self._start_interval(other_count, self._trial_size)
        else:
            fastest = max(self._throughputs, key=self._throughputs.__getitem__)
            self._start_interval(fastest, TRIALS_PER_PERIOD * self._trial_size)

    def _start_interval(self, thread_count: int, row_count: int) -> None:
        self.thread_count, self.remaining_rows = thread_count, row_count
        self._row_count, self._seconds = 0, 0.0
