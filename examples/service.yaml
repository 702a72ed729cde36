# fairhour submit service.yaml
# A manager must first allow the project to run services.
name: hello
queue: service
replicas: 2
gpus: 1
command: [python3, service.py]
workdir: .
