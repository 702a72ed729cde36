"""The `process` back end: jobs run on this machine, each under a supervisor of its own."""

from executors.backends.process.backend import Process

__all__ = ["Process"]
