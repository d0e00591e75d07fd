import time


def until(condition, what, seconds=240, pause=0.1):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
    return value


def events(pool, count):
    """The pool's next events."""
    heard = []
    until(lambda: heard.extend(pool.poll(1)) or len(heard) >= count, f"{count} events")
    return heard
