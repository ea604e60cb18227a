"""`Log`: what the kernels and host functions in a record block wrote.

A *record block* is a `with cu.record()` block. A *record* is what one thread wrote at one *site*,
which is one call such as `cu.printf` in the traced code. A *showing* is one tile of one block.

`Log` is only the public face. `decoder.Records` holds the data, and the work is done in `text`,
`selection`, `assembly`, `differences` and `files`.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from cute_utils.errors import LogError
from cute_utils.host import ranks
from cute_utils.log import assembly, choosing, display, selection, text
from cute_utils.log.decoder import Launch, Records
from cute_utils.log.files import live, saved
from cute_utils.log.selection import BlockChoice, IndexChoice
from cute_utils.sites.site import Site
from cute_utils.wording import encodable

if TYPE_CHECKING:
    from cute_utils.log.differences import Difference

_MOST_WARPS_IN_BLOCK = 32


class Log:
    """What one `with cu.record():` collected. `print(log)` gives the lines that printf would have.

    While that `with` block is open, each use waits for the GPU and reads all that is there.

    >>> @cute.jit
    ... def f(n: cutlass.Int32):
    ...     for k in range(n):
    ...         cu.printf("k={} half={}", k, k / 2, tag="step")
    >>> with cu.configure(debug="step"), cu.record() as log:
    ...     f(3)
    >>> len(log), log.dropped, log.values("step")["k"]
    (3, 0, array([0, 1, 2], dtype=int32))
    """

    def __init__(self, source: Records | Callable[[bool], Records]) -> None:
        #: The records, or a function that reads those of an open record block. Its argument says
        #: whether to wait for the GPU first.
        self._source = source

    def _records(self, *, wait: bool = True) -> Records:
        source = self._source
        return source if isinstance(source, Records) else source(wait)

    def __len__(self) -> int:
        return len(self._records().heads)

    def __str__(self) -> str:
        return encodable(self.text())

    def __repr__(self) -> str:
        records = self._records(wait=False)
        return f"<Log of {len(records.heads)} records, {records.dropped} dropped>"

    def _repr_html_(self) -> str:
        return display.as_html(self._records(wait=False))

    @property
    def dropped(self) -> int:
        """How many records did not fit."""
        return self._records().dropped

    @property
    def incomplete(self) -> int:
        """How many records are not whole: a trap has cut them short, or their file is damaged."""
        return self._records().incomplete

    @property
    def unexplained(self) -> int:
        """How many records came from code that this process did not trace, and cannot read."""
        return self._records().unexplained

    @property
    def rank(self) -> int:
        """The `RANK` that torchrun gave the process, or 0."""
        return self._records().rank

    @property
    def sites(self) -> Mapping[int, Site]:
        """The calls that wrote, by the number in `events["site"]`."""
        return self._records().sites

    @property
    def events(self) -> NDArray[Any]:
        """A row for each record, in the order of `print(log)`: site, block, thread, time.

        Block and thread are linear indices; a host function is thread 0 of block 0. The time is in
        nanoseconds, on the GPU's clock or the host's.
        """
        return self._records().events

    @property
    def launches(self) -> list[Launch]:
        """The kernel, grid, block and cluster of each launch, in the order in which they started.

        Every launch of a kernel with a recording call is there, each replay of a graph too, whether
        or not it wrote. A filtered log keeps them all, so that their indices stay the same.
        """
        records = self._records()
        return list(records.launches) if records.numbered else []

    @property
    def event_launches(self) -> NDArray[np.int32]:
        """For each row of `events`, its index in `launches`; -1 for a host function's record."""
        records = self._records()
        return records.launch_of if records.numbered else np.full(len(records.heads), -1, np.int32)

    def text(self, order: Literal["thread", "time"] = "thread") -> str:
        """The lines that printf would have given.

        Args:
            order: "thread" is by block, thread, launch and program order. "time" is by the clock.

        Returns:
            The lines, with no newline after the last.

        Raises:
            ValueError: There is no such order.
        """
        if order not in ("thread", "time"):
            raise ValueError(f"order must be 'thread' or 'time'; got {order!r}.")
        return text.render(self._records(), by_time=order == "time")

    def snapshot(self) -> Log:
        """What has been written so far, without waiting: another thread can watch a hung kernel."""
        return Log(self._records(wait=False))

    def filter(
        self,
        *,
        tag: str | None = None,
        site: Site | int | str | None = None,
        block: BlockChoice | None = None,
        warp: IndexChoice | None = None,
        thread: IndexChoice | None = None,
        launch: IndexChoice | None = None,
        key: Mapping[str, int] | None = None,
    ) -> Log:
        """The records that meet every condition given.

        Args:
            tag: The tag of their call.
            site: A `Site`, its number, or "file.py:line" with as much of the path as is needed.
            block: A linear index, a list or range of them, or a coordinate as a tuple.
            warp: An index within the block, or a list or range of them.
            thread: The same, of threads.
            launch: An index in `launches`, or a list or range of them. -1 is the last.
            key: Entries that their key must have. It may have others too.

        Returns:
            A log of those records, which may be empty.

        Raises:
            TypeError: A condition is of the wrong kind.
            LogError: A launch is asked of a log of version 1, which has none.
        """
        records = self._records()
        mask = selection.meeting(records, tag, site, block, warp, thread, launch, key)
        return Log(records.select(mask))

    def last_seen(self) -> Log:
        """The last record of each warp: after a fault, where each one had got to."""
        records = self._records()
        events = records.events
        newest_first = np.lexsort((-records.heads, -events["time"]))
        on_host = records.launch_of < 0
        warp_in_grid = events["block"] * _MOST_WARPS_IN_BLOCK + events["thread"] // 32
        warps = np.where(on_host, -1, warp_in_grid)
        _, last = np.unique(warps[newest_first], return_index=True)
        return Log(records.select(newest_first[last]))

    def values(self, site_or_tag: Site | int | str) -> NDArray[Any]:
        """The numbers that one call printed: a structured array with a row for each record.

        Give a tag, a shown name, or a site as for `filter`. Each column has its value's own type,
        and is named by its source text. The rows are in the order of `events`.
        """
        return selection.table_of(self._records(), site_or_tag)

    def tile(
        self,
        name: str,
        block: int | tuple[int, ...] | None = None,
        occurrence: int = 0,
        *,
        thread: IndexChoice | None = None,
        launch: int | None = None,
        key: Mapping[str, int] | None = None,
    ) -> assembly.TileArray:
        """What `cu.show(..., name)` saw, whole and bit-exact, in its own dtype.

        Parts that were shown with `coords=` or `rows=` at one step of one launch, under one key,
        are put together, each element at its coordinate; across blocks too if their coordinates
        differ.

        Args:
            name: The name that it was shown under.
            block: The block, by linear index or coordinate, where several showed it.
            occurrence: Counts a block's showings that meet the other conditions, through one launch
                after another. -1 is the last.
            thread: The thread, where several each showed their own tile.
            launch: An index in `launches`.
            key: Entries that its key must have.

        Returns:
            A masked array, in which what nobody showed is masked.

        Raises:
            LogError: There is no such showing, or which records make it is ambiguous.

        >>> @cute.jit
        ... def f(t: cute.Tensor):
        ...     cu.show(t, "t", valid=(1, 2))
        >>> with cu.record() as log:
        ...     f(cute.runtime.from_dlpack(np.arange(6, dtype=np.int8).reshape(2, 3)))
        >>> print(log.tile("t"))
        [[0 1 --]
         [-- -- --]]
        """
        records, showings = selection.showings(self._records(), name, block, thread, launch, key)
        return choosing.one_tile(records, showings, occurrence)

    def tiles(self, name: str) -> Sequence[assembly.TileArray]:
        """Every showing of a name, each with its `launch`, `block` and `key`.

        They come by launch, then by block, then in program order.

        >>> @cute.jit
        ... def f(t: cute.Tensor):
        ...     for n in range(2):
        ...         cu.show(t[n, None], "row", key={"n": n})
        >>> with cu.record() as log:
        ...     f(cute.runtime.from_dlpack(np.arange(4).reshape(2, 2)))
        >>> [(tile.key, tile.tolist()) for tile in log.tiles("row")]
        [({'n': 0}, [0, 1]), ({'n': 1}, [2, 3])]
        """
        return assembly.Tiles(*selection.showings(self._records(), name))

    def first_difference(
        self,
        reference: Log | Callable[[str, dict[str, int]], object],
        rtol: float = 0.0,
        atol: float = 0.0,
    ) -> Difference | None:
        """The first tile, in program order, that is not what `reference` says it should be.

        The order is by launch, and within one each block's first tile comes before any block's
        second.

        Args:
            reference: Another run's log, or a function of a tile's name and key that gives the
                expected array, as `cu.diff` takes it, or None to skip the tile.
            rtol: The tolerance relative to the expected value.
            atol: The absolute tolerance.

        Returns:
            None if all agree, or else that tile's `name`, `key`, `launch`, `block` and `diff`.
            If records are missing, it warns that an earlier tile may differ too.

        Raises:
            TypeError: `reference` is neither a log nor a function.
            ValueError: The function's array does not have the tile's shape.
            LogError: There is no answer. No tile was compared; or none is known to differ, and
                records are missing; or which records make a tile is ambiguous.

        >>> @cute.jit
        ... def f(t: cute.Tensor):
        ...     for n in range(3):
        ...         cu.show(t[n, None], "row", key={"n": n})
        >>> with cu.record() as log:
        ...     f(cute.runtime.from_dlpack(np.array([[0, 0], [1, 7], [9, 9]])))
        >>> log.first_difference(lambda name, key: [key["n"]] * 2)
        row[n=1] is the first to differ, after 1 tile that agreed:
        1 of 2 elements differ (rtol=0, atol=0)
          first: (1) is 7, expected 1
          worst: (1) is 7, expected 1
        """
        from cute_utils.log.differences import first_difference

        if not (isinstance(reference, Log) or callable(reference)):
            raise TypeError(
                "The reference is a Log, or a function of a tile's name and key; got "
                f"{type(reference).__name__}."
            )
        other = reference._records() if isinstance(reference, Log) else reference
        return first_difference(self._records(), other, rtol, atol)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an `.npz` file for `cu.load_log`.

        Args:
            path: Its name. `{rank}` in it becomes the log's rank. Without that, under torchrun,
                `log.npz` becomes `log.rank0.npz`, `log.rank1.npz` and so on.

        Raises:
            OSError: The file cannot be written. An earlier file of that name is left whole.
        """
        records = self._records()
        saved.save(records, ranks.path_for(path, records.rank))


def load_log(path: str | os.PathLike[str]) -> Log:
    """Read a log that `Log.save` wrote, or what `cu.record(path=...)` has written so far.

    It needs no GPU and no DSL, and runs no code from the file.

    Args:
        path: The name that the log was saved under. Under torchrun each rank gets its own file.

    Returns:
        The log. It warns if records were dropped, or are cut short or damaged.

    Raises:
        LogError: The file is no log, or is too damaged to read; or several ranks have one.

    >>> @cute.jit
    ... def f(n: cutlass.Int32):
    ...     cu.printf("n={}", n, prefix=False)
    >>> with cu.record() as log:
    ...     f(7)
    >>> log.save("run.npz")
    >>> print(cu.load_log("run.npz"))
    n=7
    """
    name = _file_for(path)
    log = read_file(name)
    if losses := log._records().losses():  # A process that was killed has not warned of them.
        warnings.warn(f"{name} is not whole: {losses}.", RuntimeWarning, stacklevel=2)
    return log


def _file_for(path: str | os.PathLike[str]) -> str:
    """The file that a path means: this rank's own, the path itself, or the only rank's."""
    own = ranks.path_for(path, ranks.own())
    if ranks.are_several() and os.path.exists(own):
        return own
    if os.path.exists(path):
        return os.fspath(path)
    files = ranks.files_for(path)
    if len(files) > 1:
        raise LogError(
            f"{os.fspath(path)} was written by {len(files)} ranks, as {files[0]} to {files[-1]}. "
            "Load one of those."
        )
    return files[0] if files else os.fspath(path)


def read_file(name: str) -> Log:
    """The log in exactly this file."""
    with open(name, "rb") as file:
        return Log(live.load(file) if live.is_live(file) else saved.load(file))
