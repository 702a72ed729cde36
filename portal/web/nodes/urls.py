from django.urls import path

from portal.web.nodes import views

app_name = "nodes"
urlpatterns = [
    path("", views.node_list, name="list"),
    path("drain/", views.drain, name="drain"),
    path("resume/", views.resume, name="resume"),
]
