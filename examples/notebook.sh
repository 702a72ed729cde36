#!/bin/sh
# JupyterLab on a GPU, at the link that it prints. Ctrl-C twice ends it, and frees the GPU.
#
#     fairhour shell --gpus 1 --forward 8888:MASTER_PORT -- ./notebook.sh
#
# Others on the node may be using port 8888, so it listens on the job's own.
exec jupyter lab --no-browser --ip 127.0.0.1 --port "$MASTER_PORT" --port-retries 0 \
  --ServerApp.custom_display_url http://127.0.0.1:8888 "$@"
