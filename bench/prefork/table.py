"""The table, which the environment sizes and may have shared."""

import os
from typing import Any

Record = dict[str, Any]


def load() -> list[Record]:
    count = int(os.environ["BENCH_RECORDS"])
    table = [{"id": n, "path": f"images/{n:09}.jpg", "box": [n / 7, n / 9]} for n in range(count)]
    if os.environ.get("BENCH_SHARE"):
        import epochalloc

        epochalloc.share(table)
    return table


def read(record: Record) -> int:
    return int(record["id"] + len(record["path"]) + sum(record["box"]))
