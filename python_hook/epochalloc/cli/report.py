"""epochalloc report"""

import argparse

from epochalloc._printable import printable
from epochalloc._reader import page, recording
from epochalloc.cli import _output, _target


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="FILE", help="a recording, a snapshot, or a directory of snapshots"
    )
    parser.add_argument("-o", "--output", metavar="PAGE", help="default: FILE.html")


def execute(options: argparse.Namespace) -> int:
    loaded = recording.load(file := _target.file_of(options.file))
    output = options.output or f"{file}.html"
    _output.refuse_to_overwrite(file, output)
    text = page.render(loaded)
    with _output.writing(output) as written:
        written.write(text.encode())
    remark = "" if loaded.ending else " The recording was cut off, and is shown as far as it goes."
    print(printable(f"Wrote {output}.{remark} {page.damage_of(loaded)}".rstrip()))
    return 0
