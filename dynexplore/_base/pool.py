"""The one pool: threads that each pass jobs to a process of their own, and do them while it is starting."""

import os
import threading
import warnings
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, wait
from typing import Any

from dynexplore._base import machine
from dynexplore._base.processes import Job, Processes, outcome_of

MAX_DEFAULT_THREADS = 32
MAX_PORTION = 64  # A thread takes jobs until their weights add up to this.
TOO_MANY = 2  # When so many tasks wait for one thread, an idle thread takes some.
WAKE_SECONDS = 0.05


class Task(Future[list[Any]]):
    """A job in a pool. Its result is the list of all that the job yielded."""

    def __init__(self, job: Job, weight: int, after: "Task | None") -> None:
        super().__init__()
        self.job, self.weight, self.after = job, weight, after
        self.thread: int | None = None

    def join(self) -> list[Any]:
        """Wait for the result, in short naps: a Ctrl-C that the system gives to another thread does not end a wait."""
        while not self.done():
            wait([self], WAKE_SECONDS)
        return self.result()


class Pool:
    """Runs jobs in order of arrival. Nothing starts before the first job, and ``close`` ends everything.

    Args:
        context: What every job is called with. Each process gets a copy.
        threads: How many jobs run at once. With 0, a job runs when it is submitted.
        in_processes: False keeps the jobs on the threads, for a context that cannot leave this process.
        imports: Modules that the jobs will import, and that the processes should have before they begin.

    Attributes:
        backlog: The weight of the jobs that have not ended.
    """

    def __init__(
        self, context: Any, threads: int, *, in_processes: bool, imports: Sequence[str] = ()
    ) -> None:
        self.threads, self.backlog = threads, 0
        self._context, self._in_processes, self._imports = context, in_processes, imports
        self._waiting: deque[Task] = deque()
        self._changed, self._closing = threading.Condition(), threading.Lock()
        self._threads: list[threading.Thread] = []
        self._processes: Processes | None = None
        self._is_closed, self._pid = False, os.getpid()

    def submit(
        self, job: Job, weight: int = 1, *, after: Task | None = None, is_urgent: bool = False
    ) -> Task:
        """Queue a job that takes about as long as ``weight`` pictures do.

        Args:
            after: An earlier task, whose process this job needs because it goes on with that one's decoder.
            is_urgent: Put it before the jobs that wait.
        """
        task = Task(job, weight, after)
        if not self.threads:
            _settle(task, outcome_of(job, self._context))
            return task
        with self._changed:
            if self._is_closed:
                raise CancelledError
            if not self._threads:
                self._start()
            (self._waiting.appendleft if is_urgent else self._waiting.append)(task)
            self.backlog += weight
            self._changed.notify_all()
        return task

    def run_ahead(self, jobs: Iterable[Job]) -> Iterator[Task]:
        """The task of each long job in order, while those that follow it are under way."""
        ahead: deque[Task] = deque()
        for job in jobs:
            ahead.append(self.submit(job, MAX_PORTION))
            if len(ahead) > 2 * self.threads:
                yield ahead.popleft()
        yield from ahead

    def close(self) -> None:
        if os.getpid() != self._pid:  # A fork's copy owns neither the threads nor the processes.
            return
        if threading.current_thread() in self._threads:
            # The garbage collector has called this on one of our threads, which cannot join itself.
            threading.Thread(target=self.close).start()
            return
        with self._changed:
            self._is_closed = True
            while self._waiting:
                self._waiting.pop().set_exception(CancelledError())
            self._changed.notify_all()
        with self._closing:
            if self._processes:
                self._processes.stop()
            for thread in self._threads:
                thread.join()
            if self._processes:
                self._processes.close()

    def _start(self) -> None:
        if self._in_processes:
            self._processes = Processes(self._context, self.threads, self._imports)
        for number in range(self.threads):
            self._threads.append(start_thread("decoder", self._work, number))

    def _work(self, number: int) -> None:
        while tasks := self._take(number):
            jobs = [task.job for task in tasks]
            try:
                outcomes = self._run(number, jobs)
            except Exception as error:
                outcomes = [error] * len(tasks)
            with self._changed:
                self.backlog -= sum(task.weight for task in tasks)
            for task, outcome in zip(tasks, outcomes, strict=True):
                _settle(task, outcome)

    def _run(self, number: int, jobs: list[Job]) -> list[list[Any] | Exception]:
        """A job that fails in a process is tried here, where the user may have registered a codec or a file system."""
        if not (self._in_processes and self._processes and self._processes.is_ready(number)):
            return [self._run_here(job) for job in jobs]
        outcomes = self._processes.run(number, jobs)
        for place, outcome in enumerate(outcomes):
            if isinstance(outcome, Exception):
                outcomes[place] = self._run_here(jobs[place])
                if self._in_processes and not isinstance(outcomes[place], Exception):
                    self._in_processes = False
                    said = "Only this process can read the data, so its threads decode, which is slower on many cores"
                    warnings.warn(f"{said}. Another process says: {outcome}", RuntimeWarning, stacklevel=1)
        return outcomes

    def _run_here(self, job: Job) -> list[Any] | Exception:
        return outcome_of(job, self._context, lambda: self._is_closed)

    def _take(self, number: int) -> list[Task]:
        """The next tasks of one thread, or none once the pool is closed. A long queue is taken in larger portions."""
        with self._changed:
            while not self._is_closed:
                room, taken = min(MAX_PORTION, self.backlog / (4 * self.threads)), []
                for task in self._waiting:
                    if task.after is None or task.after.thread == number:
                        task.thread = number
                        taken.append(task)
                        if (room := room - task.weight) <= 0:
                            break
                taken = taken or self._surplus()
                for task in taken:
                    self._waiting.remove(task)
                    task.thread, task.after = number, None
                if taken:
                    return taken
                self._changed.wait()
        return []

    def _surplus(self) -> list[Task]:
        """The last task of a thread for which too many wait, for an idle thread to take over.

        Its decoder then has to seek, but only once, since the tasks that go on from it follow it to the new thread.
        """
        queues = defaultdict(list)
        for task in self._waiting:
            if task.after and task.after.thread is not None:
                queues[task.after.thread].append(task)
        longest = max(queues.values(), key=len, default=[])
        return longest[-1:] if len(longest) >= TOO_MANY else []


def default_threads(ranks: int | None = None) -> int:
    """One for each core that is this process's, when ``ranks`` processes divide the machine."""
    return min(max(1, machine.cores() // (ranks or machine.declared_ranks() or 1)), MAX_DEFAULT_THREADS)


def start_thread(name: str, target: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(None, target, f"dynexplore-{name}", arguments, daemon=True)
    thread.start()
    return thread


def _settle(task: Task, outcome: list[Any] | Exception) -> None:
    if isinstance(outcome, Exception):
        task.set_exception(outcome)
    else:
        task.set_result(outcome)
