from rest_framework.routers import SimpleRouter

from portal.api import audit
from portal.api.accounts import notifications, tokens, users

router = SimpleRouter()
router.register("users", users.Users, "user")
router.register("tokens", tokens.Tokens, "token")
router.register("notices", notifications.Notices, "notice")
router.register("destinations", notifications.Destinations, "destination")
router.register("allowed-prefixes", notifications.AllowedPrefixes, "allowed-prefix")
router.register("audit", audit.AuditLog, "audit")
urlpatterns = router.urls
