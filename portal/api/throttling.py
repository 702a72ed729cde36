import time

from django.conf import settings
from django.core.cache import cache
from rest_framework.request import Request
from rest_framework.throttling import BaseThrottle


class PerMinute(BaseThrottle):
    """Stops a runaway script. Each web process counts for itself, so a request costs no shared write."""

    def allow_request(self, request: Request, view: object) -> bool:
        key = f"requests:{request.user.pk or request.META.get('REMOTE_ADDR')}:{int(time.time() // 60)}"
        cache.add(key, 0, timeout=120)
        return bool(cache.incr(key) <= settings.REQUESTS_PER_MINUTE)

    def wait(self) -> float:
        return 60 - time.time() % 60
