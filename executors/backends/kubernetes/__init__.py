"""Runs each rank as a pod, bound to the node that the scheduler chose."""

from executors.backends.kubernetes.backend import Kubernetes

__all__ = ["Kubernetes"]
