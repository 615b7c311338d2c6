"""Keeping failures away from HDF5, which does not survive them.

Once a write of its own has failed, the library cannot close the file, and it crashes the process later.
So it writes through a stream that never raises, and the failure is raised where HDF5 is not involved.
A KeyboardInterrupt inside that stream would reach HDF5 too, so whoever uses it must defer signals.
"""

import io
import os

from dynexplore.io import files


class UnfailingStream:
    """A file for h5py. After the first failure it keeps writes in memory; ``check`` raises that failure.

    The first ``buffered`` bytes wait for ``finish``. Written at once, they enter the page cache as huge pages,
    which makes random reads through a mapping much faster.
    """

    def __init__(self, stream: io.FileIO, buffered: int) -> None:
        self._stream, self._head = stream, memoryview(bytearray(buffered))
        self._position = self._size = 0
        self._failure: OSError | None = None
        self._unwritten: list[tuple[int, bytes | memoryview]] = []

    def finish(self) -> None:
        self.check()
        files.write_at(self._stream, self._head[: self._size], 0)
        os.ftruncate(self._stream.fileno(), self._size)

    def check(self) -> None:
        if self._failure:
            raise self._failure

    def write(self, data: memoryview) -> int:
        view, start = memoryview(data), self._position
        self._position += len(view)
        self._size = max(self._size, self._position)
        early = max(0, min(len(view), len(self._head) - start))
        self._head[start : start + early] = view[:early]
        if early < len(view):
            try:
                if not self._failure:
                    files.write_at(self._stream, view[early:], start + early)
            except OSError as error:
                self._failure = error.with_traceback(None)  # Its frames hold a view of HDF5's memory.
            if self._failure:
                self._unwritten.append((start, bytes(view)))
        return len(view)

    def read(self, size: int) -> bytes:
        """HDF5 reads back metadata that has left its cache."""
        start, self._position = self._position, self._position + size
        found = bytearray(size)
        try:
            if start + size > len(self._head):
                os.preadv(self._stream.fileno(), [found], start)
        except OSError as error:
            self._failure = self._failure or error
        for offset, data in [*self._unwritten, (0, self._head)]:
            low, high = max(start, offset), min(start + size, offset + len(data))
            if low < high:
                found[low - start : high - start] = data[low - offset : high - offset]
        return bytes(found)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def tell(self) -> int:
        return self._position

    def truncate(self, size: int) -> None:
        self._size = size

    def flush(self) -> None:
        """HDF5 calls this at will. The bytes wait for ``finish``."""
