"""What tests share. Standard library only, since the pilot's tests use it under Python 3.9."""

import time


def until(condition, timeout=150):
    """Wait for `condition()` to be true, and return what it gave."""
    deadline = time.monotonic() + timeout
    while True:
        asked = time.monotonic()
        if result := condition():
            return result
        assert asked < deadline, f"still not so after {timeout} s: {result!r}"
        # A condition that runs commands is asked less often, or it would slow what it waits for.
        time.sleep(min(max(0.1, 3 * (time.monotonic() - asked)), 1))
