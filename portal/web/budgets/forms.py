from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from django import forms

from budgets import shares
from budgets.models import Budget
from budgets.models.requests import LONGEST_TEXT
from portal.web.forms import PercentField


class MomentField(forms.DateTimeField):
    """In the reader's zone."""

    widget = forms.DateTimeInput({"type": "datetime-local"}, "%Y-%m-%dT%H:%M")


class DayField(forms.DateField):
    widget = forms.DateInput({"type": "date"}, "%Y-%m-%d")


class ShareField(PercentField):
    """shares.js gives it a twin that reads and writes GPU-hours a week."""

    widget = forms.TextInput({"inputmode": "decimal", "autocomplete": "off", "data-percent": ""})
    show = staticmethod(shares.plain)


def prose(**options: Any) -> forms.CharField:
    return forms.CharField(max_length=LONGEST_TEXT, widget=forms.Textarea({"rows": 3, "class": "prose"}), **options)


class SiblingsForm(forms.Form):
    """A percentage for each of some siblings. The fields go by id, so a rename in the meantime does no harm."""

    use_required_attribute = False  # A what-if needs only the percentages.

    def __init__(self, data: Any, percents: Mapping[Budget, Decimal], **options: Any) -> None:
        super().__init__(data, **options)
        self.percents = percents
        for child, percent in percents.items():
            field = ShareField(required=False, label=child.name, initial=percent, show_hidden_initial=True)
            field.widget.attrs["aria-label"] = f"{child.name}, percent"
            self.fields[f"share-{child.pk}"] = field

    @property
    def rows(self) -> list[tuple[Budget, forms.BoundField]]:
        return [(child, self[f"share-{child.pk}"]) for child in self.percents]

    def typed(self) -> dict[str, Decimal]:
        return {child.name: self.cleaned_data[field.name] or Decimal(0) for child, field in self.rows}

    def rebased(self, version: int) -> "SiblingsForm":
        """After a conflict: what was typed over, on top of what the other person saved."""
        data = {name: self[name].data for name in self.fields if not name.startswith("share-")}
        for child, field in self.rows:
            saved = shares.plain(self.percents[child])
            was_edited = field.data is not None and field.data != self.data.get(field.html_initial_name)
            data |= {field.name: field.data if was_edited else saved, field.html_initial_name: saved}
        return type(self)(data | {"version": version}, self.percents)
