from django import forms
from django.contrib import admin
from django.contrib.auth import admin as auth_admin
from django.contrib.auth.models import Group
from django.http import HttpRequest
from unfold.forms import AdminPasswordChangeForm, UserChangeForm, UserCreationForm

from budgets import accounts
from budgets.models import User
from portal.admin.base import ServiceAdmin, changes_in
from portal.web.context import actor

admin.site.unregister(Group)  # Roles come from budgets.


@admin.register(User)
class UserAdmin(ServiceAdmin, auth_admin.UserAdmin[User]):  # type: ignore[misc]
    form = UserChangeForm
    add_form = UserCreationForm
    change_password_form = AdminPasswordChangeForm
    add_fieldsets = [(None, {"fields": ["username", "password1", "password2"]})]
    fieldsets = [
        (None, {"fields": ["username", "password", "first_name", "last_name", "email"]}),
        ("Jobs", {"fields": ["unix_account", "default_project"]}),
        ("Roles", {"fields": ["is_active", "is_operator", "is_superuser"]}),
    ]
    filter_horizontal = ()
    list_display = ("username", "email", "unix_account", "is_active", "is_operator", "is_superuser")
    list_filter = ("is_active", "is_operator", "is_superuser")

    def save_model(self, request: HttpRequest, obj: User, form: forms.BaseForm, change: bool) -> None:
        if change:
            accounts.update_user(actor(request), obj, **changes_in(form))
        else:
            vars(obj).update(vars(accounts.create_user(actor(request), obj.username, form.cleaned_data["password1"])))
