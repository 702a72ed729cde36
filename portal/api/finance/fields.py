from datetime import date

from drf_spectacular.utils import extend_schema_field

from budgets.finance import money, months
from portal.api.fields import Parsed


@extend_schema_field({"oneOf": [{"type": "number"}, {"type": "string"}], "description": 'Such as 2.5 or "2,50".'})
class Money(Parsed):
    parse = staticmethod(money.parse_money)


@extend_schema_field({"type": "string", "example": "2030-01"})
class Month(Parsed):
    parse = staticmethod(lambda value: months.parse(str(value)))

    def to_representation(self, value: date) -> str:
        return f"{value:%Y-%m}"
