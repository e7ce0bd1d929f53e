"""Says what has been done to a file of ours that no longer begins as it should."""

_BEGINNINGS = {
    b"\x1f\x8b": "is compressed with gzip: unpack it with gunzip",
    b"\x28\xb5\x2f\xfd": "is compressed with zstd: unpack it with unzstd",
    b"\xfd7zXZ": "is compressed with xz: unpack it with unxz",
    b"BZh": "is compressed with bzip2: unpack it with bunzip2",
    b"PK\x03\x04": "is a zip archive: unpack it with unzip",
    b"\xff\xfe": "has been saved as UTF-16: copy the original again, as a binary file",
    b"\xfe\xff": "has been saved as UTF-16: copy the original again, as a binary file",
}


def repacking_of(contents: bytes) -> str | None:
    return next((cause for start, cause in _BEGINNINGS.items() if contents.startswith(start)), None)
