import os


class Never:
    """An interrupt that never comes."""

    def __init__(self):
        self._fd = os.eventfd(0)

    def fileno(self):
        return self._fd

    def close(self):
        os.close(self._fd)
