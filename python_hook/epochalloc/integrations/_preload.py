"""LD_PRELOAD, for frameworks that change it before they start their workers."""

import os


def split_preload() -> tuple[list[str], list[str]]:
    """Its entries: epochalloc's, and the others."""
    entries = os.environ.get("LD_PRELOAD", "").replace(":", " ").split()
    ours = [entry for entry in entries if "libepochalloc" in os.path.basename(entry)]
    return ours, [entry for entry in entries if entry not in ours]
