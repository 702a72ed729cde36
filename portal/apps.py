from importlib import import_module

from django.apps import AppConfig
from django.contrib.admin import apps as admin_apps


class PortalConfig(AppConfig):
    name = "portal"
    default = True

    def ready(self) -> None:
        import_module("portal.celery")  # Makes it the app through which every process sends tasks.


class AdminConfig(admin_apps.AdminConfig):
    default = False
    default_site = "portal.admin_site.AdminSite"
