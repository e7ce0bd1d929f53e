"""Reads the table once, shuffled, through a DataLoader with four forked workers.

It prints the table's size and what each worker has copied, and waits for its input to end.
"""

import json
import multiprocessing
import os
import sys

from torch.utils.data import DataLoader, Dataset

from bench import memory
from bench.prefork import table

WORKERS = 4


class Records(Dataset[int]):
    def __init__(self) -> None:
        self._records = table.load()

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, index: int) -> int:
        return table.read(self._records[index])


def main() -> None:
    before = memory.anonymous_bytes(os.getpid())
    records = Records()
    table_bytes = memory.anonymous_bytes(os.getpid()) - before
    starts: multiprocessing.SimpleQueue[tuple[int, int]] = multiprocessing.SimpleQueue()
    loader = DataLoader(
        records,
        batch_size=1000,
        shuffle=True,
        collate_fn=sum,
        num_workers=WORKERS,
        multiprocessing_context="fork",
        persistent_workers=True,
        worker_init_fn=lambda _: starts.put((os.getpid(), memory.private_bytes(os.getpid()))),
    )
    checksum = sum(loader)
    workers = dict(starts.get() for _ in range(WORKERS))
    copied = {pid: memory.private_bytes(pid) - start for pid, start in workers.items()}
    print(json.dumps({"table_bytes": table_bytes, "copied": copied, "checksum": checksum}))
    sys.stdout.flush()
    sys.stdin.read()


if __name__ == "__main__":
    main()
