from decimal import Decimal

from django import template

from portal.templatetags.fairhour import MISSING

register = template.Library()


@register.filter
def money(amount: Decimal | None) -> str:
    """With two decimals, or as many more as a price needs."""
    if amount is None:
        return MISSING
    whole, _, decimals = f"{amount:,.4f}".replace("-", "−").partition(".")
    return f"{whole}.{decimals.rstrip('0'):0<2}"
