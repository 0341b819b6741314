"""Cuts the sample in `data/assets/` from MNIST: `python tools/cut_mnist_sample.py MNIST_DIR`.

The sample is the first 10,000 training digits and the first 2,000 test digits, unchanged.
"""

import argparse
import gzip
import struct
from pathlib import Path

from data.named.mnist import SAMPLE_DIR
from data.readers import idx

_COUNTS = {"train": 10_000, "t10k": 2_000}


def cut(mnist_dir: Path, output_dir: Path) -> None:
    for prefix, count in _COUNTS.items():
        for name in (f"{prefix}-images-idx3-ubyte.gz", f"{prefix}-labels-idx1-ubyte.gz"):
            array = idx.read_array(mnist_dir / name)[:count]
            header = struct.pack(f">4B{array.ndim}I", 0, 0, 0x08, array.ndim, *array.shape)
            # With no time in the wrapper, a second cut gives the same bytes.
            (output_dir / name).write_bytes(gzip.compress(header + array.tobytes(), mtime=0))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mnist_dir", type=Path, help="holds MNIST's four gzipped IDX files")
    parser.add_argument("--output_dir", type=Path, default=SAMPLE_DIR)
    arguments = parser.parse_args()
    cut(arguments.mnist_dir, arguments.output_dir)
