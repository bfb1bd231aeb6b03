"""A process that runs calls, and is replaced when it dies or does not answer."""

import contextlib
import multiprocessing
import os
import signal
import traceback


class Died(Exception):
    pass


class Stuck(Exception):
    pass


class Raised(Exception):
    """The function raised an exception; this has its traceback."""


def _serve(connection):
    os.setpgrp()  # So that a compiler that it has started ends with it.
    with contextlib.suppress(EOFError):
        while True:
            function, arguments = connection.recv()
            try:
                connection.send((function(*arguments), None))
            except Exception:
                connection.send((None, traceback.format_exc()))


class Worker:
    def __init__(self, timeout):
        self.timeout, self.process = timeout, None

    def call(self, function, *arguments):
        if not self.process:
            context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork.
            self.connection, other_end = context.Pipe()
            self.process = context.Process(target=_serve, args=(other_end,), daemon=True)
            self.process.start()
            other_end.close()
        try:
            self.connection.send((function, arguments))
            if not self.connection.poll(self.timeout):
                self.close()
                raise Stuck(f"no answer in {self.timeout:g} s")
            result, error = self.connection.recv()
        except (EOFError, ConnectionError):
            code = self.close()
            cause = signal.strsignal(-code) if code < 0 else f"status {code}"
            raise Died(f"the process ended: {cause}") from None
        if error:
            raise Raised(error)
        return result

    def close(self):
        """Ends the process, and gives its exit code. The next call starts another."""
        process, self.process = self.process, None
        if not process:
            return None
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.join()
        self.connection.close()
        return process.exitcode
