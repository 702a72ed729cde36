"""Runs each rank as a Nomad batch job, constrained to the node that the scheduler chose."""

from executors.backends.nomad.backend import Nomad

__all__ = ["Nomad"]
