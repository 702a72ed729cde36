"""Reads Node objects, as the NVIDIA device plugin and GPU Operator fill them in."""

from collections import Counter
from collections.abc import Collection

from kubernetes.utils.quantity import parse_quantity

from executors.backends.engines import Json, counted_gpus, taken_by_others
from executors.protocol import Gpu, NodeReport

OUR_CORDON = "fairhour/cordoned"


def is_ready(node: Json) -> bool:
    return any(each["type"] == "Ready" and each["status"] == "True" for each in node["status"].get("conditions", []))


def gpu_resources(node: Json) -> dict[str, range]:
    """The indices that stand for each kind of device. They follow capacity, which a failed device does not lower."""
    resources, first = {}, 0
    for name, count in sorted(node["status"].get("capacity", {}).items()):
        if name == "nvidia.com/gpu" or name.startswith("nvidia.com/mig-"):
            resources[name] = range(first, first := first + int(parse_quantity(count)))
    return resources


def requests(pod: Json) -> Counter[str]:
    """What a pod holds: its containers and sidecars together, or its largest init container if that is more."""
    lasting: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in pod["spec"].get("initContainers", []):
        if container.get("restartPolicy") == "Always":
            lasting += _limits(container)
        else:
            peak |= lasting + _limits(container)
    return peak | sum(map(_limits, pod["spec"]["containers"]), lasting)


def report(node: Json, ours: Collection[int], foreign: Counter[str]) -> NodeReport:
    metadata, status = node["metadata"], node["status"]
    name, labels, allocatable = metadata["name"], metadata.get("labels", {}), status.get("allocatable", {})
    gpus: list[Gpu] = []
    for resource, indices in gpu_resources(node).items():
        failed = len(indices) - int(parse_quantity(allocatable.get(resource, 0)))
        model = labels.get(f"{resource}.product", resource.removeprefix("nvidia.com/").replace("gpu", "GPU"))
        memory = labels.get(f"{resource}.memory", "")
        unusable = taken_by_others(indices, ours, foreign[resource] + failed)
        gpus += counted_gpus(name, model, indices, int(memory) if memory.isdigit() else 0, unusable)
    return NodeReport(
        name=name,
        gpus=gpus,
        cpus=int(parse_quantity(allocatable.get("cpu", 0))),
        memory_mb=int(parse_quantity(allocatable.get("memory", 0))) >> 20,
        address=next((each["address"] for each in status.get("addresses", []) if each["type"] == "InternalIP"), ""),
        labels=labels,
        cordoned=node["spec"].get("unschedulable", False) and OUR_CORDON not in metadata.get("annotations", {}),
    )


def cordon_patch(node: Json, closed: bool) -> Json | None:
    """The change that mirrors the portal. A cordon that somebody else set is never claimed, and never lifted."""
    ours, cordoned = OUR_CORDON in node["metadata"].get("annotations", {}), node["spec"].get("unschedulable", False)
    if cordoned if closed else not ours:
        return None
    metadata = {
        "annotations": {OUR_CORDON: "true" if closed else None},
        "resourceVersion": node["metadata"]["resourceVersion"],  # Fails if somebody has changed it since we looked.
    }
    return {"metadata": metadata, "spec": {"unschedulable": closed}}


def _limits(container: Json) -> Counter[str]:
    limits = container.get("resources", {}).get("limits", {})
    return Counter({name: int(parse_quantity(count)) for name, count in limits.items() if "/" in name})
