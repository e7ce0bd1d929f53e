"""epochalloc report"""

import argparse

from epochalloc._printable import printable
from epochalloc._reader import page, recording
from epochalloc.cli import _output, _target


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="FILE", help="a recording, a snapshot, or a directory of snapshots"
    )
    parser.add_argument("other", metavar="OTHER", nargs="?", help="a second one, to compare with")
    parser.add_argument("-o", "--output", metavar="PAGE", help="default: the last FILE.html")


def execute(options: argparse.Namespace) -> int:
    files = [_target.file_of(name) for name in (options.file, options.other) if name is not None]
    loaded = [recording.load(file) for file in files]
    output = options.output or f"{files[-1]}.html"
    for file in files:
        _output.refuse_to_overwrite(file, output)
    text = page.render_pair(files, loaded) if files[1:] else page.render(loaded[0])
    with _output.writing(output) as written:
        written.write(text.encode())
    remarks = [f"Wrote {output}."]
    if not all(each.ending for each in loaded):
        remarks.append("The recording was cut off, and is shown as far as it goes.")
    print(printable(" ".join(filter(None, [*remarks, *map(page.damage_of, loaded)]))))
    return 0
