#!/bin/sh
# JupyterLab on a GPU, at http://127.0.0.1:8888. Ctrl-C twice ends it, and frees the GPU.
#
#     fairhour secret set JUPYTER_TOKEN     # once: the password that the page asks for
#     fairhour shell --gpus 1 --secret JUPYTER_TOKEN --forward 8888:MASTER_PORT -- ./notebook.sh

# Jupyter would print a token of its own making, and the project's managers can read the job's log.
: "${JUPYTER_TOKEN:?give the job --secret JUPYTER_TOKEN}"

# Others on the node may be using port 8888, so it listens on the job's own.
exec jupyter lab --no-browser --ip 127.0.0.1 --port "$MASTER_PORT" --port-retries 0 \
  --ServerApp.custom_display_url http://127.0.0.1:8888 "$@"
