"""Finds what running processes publish. It needs no help from them, so it works on a hung one."""

import contextlib
import os
import stat
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from epochalloc._reader import UnreadableError, deaths
from epochalloc._reader.encodings import repacking_of
from epochalloc._reader.snapshot import Snapshot

MEMFD_LINK = "/memfd:epochalloc-snapshot (deleted)"
LARGEST_SNAPSHOT_BYTES = 1 << 20
# Both slots are torn only if the writer laps the reader, or has yet to finish its first.
READ_ATTEMPTS = 5
QUESTION = (1).to_bytes(8, "little")
ANSWER_POLL_SECONDS = 0.1


class EndedError(UnreadableError):
    """The process is gone."""


class Worker:
    """One process. Should another take its PID, this says so and does not read that one."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._directory = Path(f"/proc/{pid}")
        with self._explaining():
            self._start_ticks = self._read_start_ticks()

    def snapshot(self) -> Snapshot:
        with self._explaining():
            snapshot = self.published()
            if snapshot is None:
                raise UnreadableError(self._why_unpublished())
            return snapshot

    def published(self) -> Snapshot | None:
        with self._explaining():
            _, found = next(self._own_snapshots(), (None, None))
            if self._read_start_ticks() != self._start_ticks:
                raise EndedError(f"process {self.pid} has ended, and another has reused its PID")
            return found

    def ask_for_holders(self, seconds: float) -> Snapshot:
        """Has it walk its objects, and returns the snapshot that has the answer."""
        before = latest = self.snapshot()
        deadline = time.monotonic() + seconds
        self._put(QUESTION)
        try:
            while not latest.obstacle and time.monotonic() < deadline:
                time.sleep(ANSWER_POLL_SECONDS)
                if (latest := self.published() or latest).walks != before.walks:
                    return latest
        finally:
            # A question that nobody waits for must not pause the worker later.
            self._put(bytes(len(QUESTION)))
        if latest.obstacle:
            raise UnreadableError(f"process {self.pid} cannot find holders: {latest.obstacle}")
        raise UnreadableError(
            f"process {self.pid} did not answer within {seconds:g} s: {self._why_silent()}.\n"
            "Without --holders, the diagnosis needs no answer."
        )

    def program(self) -> str:
        """Its name; for a Python interpreter, that of its script or module."""
        with self._explaining():
            name = os.fsdecode((self._directory / "comm").read_bytes()[:-1])
            words = iter(os.fsdecode((self._directory / "cmdline").read_bytes()).split("\0")[1:])
        for word in words if name.startswith("python") else ():
            if word in ("-W", "-X"):
                next(words, "")
            elif not word.startswith("-"):
                return os.path.basename(word.rstrip("/")) or name
            elif word == "-" or word.lstrip("-bBdEiIOPqsSuv").startswith("c"):
                break
        return name

    def _put(self, word: bytes) -> None:
        """Sets the last word of its memfd, which only its owner can open."""
        with self._explaining():
            for link, _ in self._own_snapshots():
                # Opening a path alone has no effect, should the number have gone to another file.
                pinned = os.open(link, os.O_PATH)
                try:
                    if os.readlink(own := f"/proc/self/fd/{pinned}") == MEMFD_LINK:
                        with open(own, "r+b", buffering=0) as file:
                            file.seek(-len(word), os.SEEK_END)
                            file.write(word)
                finally:
                    os.close(pinned)

    def _why_silent(self) -> str:
        with self._explaining():
            if self._status()["State"][0] in "Tt":
                return "it is stopped"
        if _has_thread(self.pid, "epochalloc-walk"):
            return "one of its threads has kept the GIL, or the walk needs a longer --wait"
        if _has_thread(self.pid, "epochalloc-idle"):
            return "it needs a longer --wait, or cannot start a thread"
        return (
            "it has no thread to hear the question. It starts one as it allocates, once it holds"
            " 8 MiB, and again after each fork"
        )

    def kernel_bytes(self) -> int | None:
        """Its anonymous and shared resident memory now."""
        with self._explaining():
            status = self._status()
        if "RssAnon" not in status:
            return None
        return 1024 * (int(status["RssAnon"][0]) + int(status["RssShmem"][0]))

    def _own_snapshots(self) -> Iterator[tuple[Path, Snapshot]]:
        for link in (self._directory / "fd").iterdir():
            # Descriptors come and go as they are listed.
            with contextlib.suppress(FileNotFoundError):
                if os.readlink(link) != MEMFD_LINK:
                    continue
                if not (snapshot := self._read(link)):
                    continue
                # One of a parent's may have been inherited. In a container the PID is the last.
                if snapshot.pid == int(self._status().get("NSpid", [self.pid])[-1]):
                    yield link, snapshot

    def _read(self, link: Path) -> Snapshot | None:
        """None if the process has made its memfd, but has published nothing in it yet."""
        for _ in range(READ_ATTEMPTS):
            try:
                contents = _contents(link)
                return Snapshot(contents, self.pid, self._root()) if any(contents) else None
            except ValueError as error:
                fault = error
            time.sleep(0.01)
        raise UnreadableError(f"what process {self.pid} publishes {fault}")

    def _root(self) -> str:
        """A prefix for its paths. With none, its source can be read after it has ended too."""
        same = os.readlink(self._directory / "ns/mnt") == os.readlink("/proc/self/ns/mnt")
        root = f"{self._directory}/root/"
        return "" if same and os.path.samefile(root, "/") else root

    def has_lost_preload(self) -> bool:
        with self._explaining():
            return not is_preloaded(self.pid) and is_preloaded(int(self._status()["PPid"][0]))

    def _why_unpublished(self) -> str:
        if self.has_lost_preload():
            return (
                f"process {self.pid} has published nothing, and has lost its hooks: its parent"
                " runs under epochalloc, but did not pass on LD_PRELOAD"
            )
        if b"/libepochalloc" not in (self._directory / "maps").read_bytes():
            return (
                f"process {self.pid} does not use epochalloc: start it with `epochalloc run --`"
                + self._earlier_snapshot("If its PID was reused: an earlier process")
            )
        return (
            f"process {self.pid} has epochalloc loaded, but has published nothing.\n"
            "A process publishes once it has ended an epoch or holds 16 MiB, unless"
            " EPOCHALLOC_DIAGNOSIS is off, EPOCHALLOC_DISABLE is on, or `ulimit -f` is too low."
            " One that has closed all its descriptors publishes again when it next allocates."
        )

    def _earlier_snapshot(self, who: str) -> str:
        file = next(iter(deaths.files(pid=self.pid)), None)
        return f".\n{who} left a snapshot, which can stand in for the PID: {file}" if file else ""

    def _read_start_ticks(self) -> int:
        fields = (self._directory / "stat").read_bytes().rpartition(b")")[2].split()
        if fields[0] in (b"Z", b"X"):
            raise ProcessLookupError
        return int(fields[19])

    def _status(self) -> dict[str, list[str]]:
        lines = (self._directory / "status").read_bytes().decode(errors="replace").split("\n")
        return {name: rest.split() for name, _, rest in (line.partition(":") for line in lines)}

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            try:
                yield
            except PermissionError:
                # The files of a process that has just died become root's.
                self._read_start_ticks()
                raise UnreadableError(
                    f"process {self.pid} cannot be read: it is another user's, or has changed user"
                ) from None
        except (FileNotFoundError, ProcessLookupError):
            raise EndedError(
                f"process {self.pid} is not running" + self._earlier_snapshot("It")
            ) from None


def is_preloaded(pid: int) -> bool:
    try:
        return b"/libepochalloc_preload" in Path(f"/proc/{pid}/maps").read_bytes()
    except OSError:
        return False


def _has_thread(pid: int, name: str) -> bool:
    with contextlib.suppress(OSError):
        for folder in Path(f"/proc/{pid}/task").iterdir():
            with contextlib.suppress(OSError):
                if (folder / "comm").read_bytes().strip() == name.encode():
                    return True
    return False


def ask_for_holders(pids: list[int], seconds: float) -> dict[int, Snapshot]:
    """Has them walk their objects, and returns the answers by PID. It fails if there is none.

    At most half of them pause at a time, so that the service goes on.
    """
    # A parent that only waits for its children has no thread to hear the question.
    pids = [pid for pid in pids if _has_thread(pid, "epochalloc-idle")] or pids
    with ThreadPoolExecutor(max(len(pids) // 2, 1)) as pool:
        asked = [pool.submit(lambda pid: Worker(pid).ask_for_holders(seconds), pid) for pid in pids]
    answers = [future.result() for future in asked if not future.exception()]
    return {answer.running_pid: answer for answer in answers or [asked[0].result()]}


def read_snapshot_file(path: str, is_known_dead: bool = False) -> Snapshot:
    try:
        contents = _contents(Path(path))
        if cause := repacking_of(contents):
            raise ValueError(cause)
        snapshot = Snapshot(contents)
        # Old formats have the start time only in the file's name.
        identity = deaths.identity_of(Path(path)) or (snapshot.pid, snapshot.start_ticks)
        snapshot.has_died = is_known_dead or identity not in deaths.running({identity[1]})
        return snapshot
    except OSError as error:
        raise UnreadableError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as fault:
        raise UnreadableError(f"{path} {fault}") from None


def _contents(path: Path) -> bytes:
    """Never waits, as it would on a pipe."""
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise ValueError("is not a regular file")
        if len(contents := file.read(LARGEST_SNAPSHOT_BYTES + 1)) > LARGEST_SNAPSHOT_BYTES:
            raise ValueError("is larger than 1 MiB, which no snapshot is")
        return contents
