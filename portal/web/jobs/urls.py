from django.urls import path

from portal.web.jobs import submit, views

app_name = "jobs"
urlpatterns = [
    path("", views.job_list, name="list"),
    path("new/", submit.submit, name="submit"),
    path("<int:pk>/", views.job_page, name="detail"),
    path("<int:pk>/log/<int:attempt>/<int:rank>/", views.log, name="log"),
    path("<int:pk>/cancel/", views.cancel, name="cancel"),
    path("<int:pk>/hold/", views.hold, name="hold"),
    path("<int:pk>/release/", views.release, name="release"),
]
