from django.urls import path

from portal.web.budgets import views

app_name = "budgets"
urlpatterns = [path("", views.tree, name="tree")]
