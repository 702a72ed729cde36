from django.contrib.auth import views as auth
from django.urls import path

from portal.web.account import views

urlpatterns = [
    path("login/", auth.LoginView.as_view(template_name="account/login.html"), name="login"),
    path("logout/", auth.LogoutView.as_view(), name="logout"),
    path("account/", views.account, name="account"),
    path("account/password/", views.PasswordChange.as_view(), name="password"),
    path("account/tokens/<int:pk>/revoke/", views.revoke, name="revoke-token"),
]
