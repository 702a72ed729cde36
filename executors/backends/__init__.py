"""The back ends. Each is imported only when chosen, because most need an optional client library."""

import pkgutil

from executors.backends.base import Backend, Misconfigured

BACKENDS = {
    "process": "executors.backends.process:Process",
    "kubernetes": "executors.backends.kubernetes:Kubernetes",
    "slurm": "executors.backends.slurm:Slurm",
    "ray": "executors.backends.ray:Ray",
    "nomad": "executors.backends.nomad:Nomad",
}


def load(name: str) -> type[Backend]:
    try:
        backend: type[Backend] = pkgutil.resolve_name(BACKENDS[name])
    except ImportError as error:
        raise Misconfigured(f"the {name} back end needs `pip install 'fairhour[{name}]'`: {error}") from error
    return backend
