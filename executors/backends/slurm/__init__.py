"""Runs each rank as a Slurm batch job, pinned to the node that the scheduler chose."""

from executors.backends.slurm.backend import Slurm

__all__ = ["Slurm"]
