"""Writes the checkpoint inside a backup file to standard output."""

import gzip
import io
import sys
from pathlib import Path

HEADER_BYTES = 20
CHECKSUM_BYTES = 4


def field(records: io.BytesIO) -> bytes:
    return records.read(int.from_bytes(records.read(4), "big"))


def main(backup: str) -> None:
    records = io.BytesIO(gzip.decompress(Path(backup).read_bytes()[HEADER_BYTES:]))
    while key := field(records):
        value = field(records)
        if key.startswith(b"c"):
            sys.stdout.buffer.write(value[:-CHECKSUM_BYTES])


if __name__ == "__main__":
    main(*sys.argv[1:])
