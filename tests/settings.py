"""The real settings, with state in a scratch folder. DATABASE_URL and REDIS_URL choose the servers as usual."""

import atexit
import os
import shutil
import tempfile

os.environ["FAIRHOUR_HOME"] = tempfile.mkdtemp(prefix="fairhour-tests-")
atexit.register(shutil.rmtree, os.environ["FAIRHOUR_HOME"], ignore_errors=True)

from portal.settings import *  # noqa: E402, F403

PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
WHITENOISE_AUTOREFRESH = True  # Otherwise each test client lists every static file.
