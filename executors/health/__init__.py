"""Finds what is wrong with a node. What follows from a finding is the portal's decision."""

from executors.health.config import Config, load_config
from executors.health.watch import Health

__all__ = ["Config", "Health", "load_config"]
