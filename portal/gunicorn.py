"""The web server's settings: `gunicorn portal.wsgi --config python:portal.gunicorn`. Its flags override them."""

import os

workers = int(os.environ.get("WEB_CONCURRENCY", 2))
threads = 4
preload_app = True
graceful_timeout = 3
keepalive = 30
loglevel = "warning"
control_socket_disable = True
