from typing import Any

from django import template
from django.utils import timezone

from scheduler.ops import maintenance

register = template.Library()


@register.inclusion_tag("nodes/banner.html")
def maintenance_banner() -> dict[str, Any]:
    return {"announced": maintenance.announced(timezone.now())[:3]}
