# fairhour submit train.yaml
name: train
command: torchrun train.py   # It runs once on each node, and finds its peers by itself.
workdir: .                   # Relative to this file.
nodes: 2
gpus: 1                      # Per node.
min_runtime: 30m
grace: 30s
