from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from portal.web.context import actor, chosen_cluster
from portal.web.forms import ReasonForm
from scheduler import drains, occupancy
from scheduler.models import Node, NodeState


def node_list(request: HttpRequest) -> HttpResponse:
    cluster = chosen_cluster(request)
    uses = [occupancy.NodeUse.of(node) for node in occupancy.nodes_with_use().filter(cluster=cluster)]
    context = {
        "cluster": cluster,
        "uses": uses,
        "free": sum(use.free_gpus for use in uses),
        "out": sum(use.node.state != NodeState.READY for use in uses),
    }
    return render(request, "nodes/list.html", context)


@require_POST
def drain(request: HttpRequest) -> HttpResponse:
    drains.drain(actor(request), node := _node(request), ReasonForm(request.POST).read())
    messages.success(request, f"{node} takes no new jobs, and empties as their protection ends.")
    return redirect("nodes:list")


@require_POST
def resume(request: HttpRequest) -> HttpResponse:
    drains.resume(actor(request), node := _node(request), ReasonForm(request.POST).read())
    messages.success(request, f"{node} is resumed.")
    return redirect("nodes:list")


def _node(request: HttpRequest) -> Node:
    return get_object_or_404(Node, name=request.POST.get("node", "").replace("\0", ""))
