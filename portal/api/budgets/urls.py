from rest_framework.routers import SimpleRouter

from portal.api.budgets import allocations, tree, usage

router = SimpleRouter()
router.register("budgets", tree.Budgets, "budget")
router.register("allocations", allocations.Allocations, "allocation")
router.register("usage", usage.Usage, "usage")
urlpatterns = router.urls
