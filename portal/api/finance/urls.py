from django.urls import path
from rest_framework.routers import SimpleRouter

from portal.api.finance import books, statements

router = SimpleRouter()
router.register("statements", statements.Statements, "statement")
router.register("rates", books.Rates, "rate")
router.register("credits", books.Credits, "credit")
router.register("cost-codes", books.CostCodes, "cost-code")
urlpatterns = [path("billing/", books.Terms.as_view(), name="billing"), *router.urls]
