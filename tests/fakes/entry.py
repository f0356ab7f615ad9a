"""The manner in which NVIDIA's bindings answer."""

import os
from contextlib import nullcontext

UNTRACED = nullcontext()


class Status(Exception):
    pass


def entry(results=0, needs_init=True):
    """Gives a function the bindings' manner: a status first, and None for results on failure."""

    def decorate(function):
        def call(self, *args):
            name = function.__name__
            self.calls[name] += 1
            try:
                if status := self.failures.pop((name, self.calls[name]), None):
                    raise Status(status)
                if needs_init and self.initialised_in != os.getpid():
                    raise Status(3)
                with self.traced(name) if self.cupti.is_attached else UNTRACED:
                    value = function(self, *args)
            except Status as status:
                return (status.args[0], *[None] * results)
            return (0, *([], [value], value)[results])

        return call

    return decorate
