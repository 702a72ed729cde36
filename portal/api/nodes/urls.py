from django.urls import path
from rest_framework.routers import SimpleRouter

from portal.api.nodes import clusters, health, hosts, joining, maintenance, views

router = SimpleRouter()
router.register("nodes", views.Nodes, "node")
router.register("clusters", clusters.Clusters, "cluster")
router.register("hosts", hosts.Hosts, "hosts")
router.register("maintenance", maintenance.Maintenances, "maintenance")
router.register("findings", health.Findings, "finding")
router.register("outages", health.Outages, "outage")
router.register("enrolment-tokens", joining.EnrolmentTokens, "enrolment-token")
router.register("executors", joining.Executors, "executor")
urlpatterns = [*router.urls, path("executor/enrol/", joining.Enrol.as_view(), name="executor-enrol")]
