"""epochalloc report"""

import argparse

from epochalloc._observe import page, recording
from epochalloc._printable import printable
from epochalloc.cli import _output, _target


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a recording, or a snapshot")
    parser.add_argument("-o", "--output", metavar="PAGE", help="default: FILE.html")


def execute(options: argparse.Namespace) -> int:
    with _target.reading():
        loaded = recording.load(options.file)
    output = options.output or f"{options.file}.html"
    _output.refuse_to_overwrite(options.file, output)
    text = page.render(loaded)
    with _output.writing(output) as file:
        file.write(text.encode())
    remark = "" if loaded.ending else " The recording was cut off, and is shown as far as it goes."
    print(printable(f"Wrote {output}.{remark}"))
    return 0
