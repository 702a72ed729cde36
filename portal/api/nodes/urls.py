from rest_framework.routers import SimpleRouter

from portal.api.nodes import clusters, views

router = SimpleRouter()
router.register("nodes", views.Nodes, "node")
router.register("clusters", clusters.Clusters, "cluster")
urlpatterns = router.urls
