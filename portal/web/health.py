from django.contrib.auth.decorators import login_not_required
from django.db import DatabaseError
from django.http import HttpRequest, JsonResponse

from scheduler.cycle.run import stalled_clusters


@login_not_required
def healthz(request: HttpRequest) -> JsonResponse:
    """200 only while cycles are finishing. It names no cluster, since anyone may ask."""
    try:
        problem = "no cycle has finished lately" if stalled_clusters() else None
    except DatabaseError:
        problem = "the database does not answer"
    return JsonResponse({"status": problem or "ok"}, status=503 if problem else 200)
