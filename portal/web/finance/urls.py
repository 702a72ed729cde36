from django.urls import path, re_path

from portal.web.finance import prices, statements

MONTH = r"^(?P<month>[0-9]{4}-[0-9]{2})"

app_name = "finance"
urlpatterns = [
    path("", statements.latest, name="latest"),
    re_path(rf"{MONTH}/$", statements.statement, name="statement"),
    re_path(rf"{MONTH}\.(?P<kind>csv|xlsx)$", statements.file, name="file"),
    re_path(rf"{MONTH}/close/$", statements.close, name="close"),
    path("credits/<int:pk>/withdraw/", statements.withdraw_credit, name="withdraw-credit"),
    path("rates/", prices.rate_list, name="rates"),
    path("rates/<int:pk>/remove/", prices.remove_rate, name="remove-rate"),
    path("cost-codes/", prices.cost_codes, name="cost-codes"),
    path("terms/", prices.terms, name="terms"),
]
