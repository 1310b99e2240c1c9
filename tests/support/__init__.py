"""What tests share. Standard library only, since the pilot's tests use it under Python 3.9."""

import time


def until(condition, timeout=150):
    """Wait for `condition()` to be true, and return what it gave."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still not so after {timeout} s: {result!r}"
        time.sleep(0.1)
    return result
