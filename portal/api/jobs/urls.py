from rest_framework.routers import SimpleRouter

from portal.api.jobs import views

router = SimpleRouter()
router.register("jobs", views.Jobs, "job")
urlpatterns = router.urls
