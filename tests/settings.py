"""The real settings, with state in a scratch folder. DATABASE_URL and REDIS_URL choose the servers as usual."""

import atexit
import os
import shutil
import tempfile
from unittest import mock

os.environ["FAIRHOUR_HOME"] = tempfile.mkdtemp(prefix="fairhour-tests-")
atexit.register(shutil.rmtree, os.environ["FAIRHOUR_HOME"], ignore_errors=True)

# Single sign-on is on here, with no provider until a test starts one, and off in the servers that tests start.
with mock.patch.dict(os.environ, FAIRHOUR_OIDC_ISSUER="none-yet", FAIRHOUR_OIDC_CLIENT_ID="fairhour"):
    from portal.settings import *  # noqa: F403

PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
WHITENOISE_AUTOREFRESH = True  # Otherwise each test client lists every static file.
