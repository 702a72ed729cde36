from django.urls import path
from rest_framework.routers import SimpleRouter

from portal.api.jobs import gpus, groups, personal, views

router = SimpleRouter()
router.register("jobs", views.Jobs, "job")
router.register("groups", groups.Groups, "group")
router.register("secrets", personal.Secrets, "secret")
router.register("gpus", gpus.Gpus, "gpus")
urlpatterns = [
    path("login/", personal.Login.as_view(), name="login"),
    path("me/", personal.Me.as_view(), name="me"),
    *router.urls,
]
