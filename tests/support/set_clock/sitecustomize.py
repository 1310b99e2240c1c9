"""With this on its PYTHONPATH, a factory sees the machine's clock moved by the seconds in the pool's `offset`."""

import sys
import time
from pathlib import Path

if "glidepool.factory" in sys.orig_argv:
    real, offset = time.time, Path(sys.orig_argv[-1], "offset")
    time.time = lambda: real() + float(offset.read_text())
