"""Threads that all want to run Python."""

import threading
import time


def count_until(deadline: float) -> None:
    while time.monotonic() < deadline:
        sum(number * number for number in range(1000))


if __name__ == "__main__":
    arguments = (time.monotonic() + 1.5,)
    threads = [threading.Thread(target=count_until, args=arguments) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
