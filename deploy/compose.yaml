# docker compose -f deploy/compose.yaml up gpu      every NVIDIA GPU of this host
# docker compose -f deploy/compose.yaml up cpu      a host with none
name: gridwarp

x-server: &server
  # Before publishing on another address, set GRIDWARP_API_KEY.
  ports:
    - ${PUBLISH_ON:-127.0.0.1}:8000:8000
    - ${PUBLISH_ON:-127.0.0.1}:50051:50051
  environment:
    GRIDWARP_API_KEY: ${GRIDWARP_API_KEY:-}
    # Docker restarts a container that exits, and never one that is only unhealthy.
    GRIDWARP_EXIT_ON_RECOVERY_TIMEOUT: "true"
  # The server sizes its budget for bytes in flight from this.
  mem_limit: ${MEMORY_LIMIT:-16g}
  # Longer than the server's `drain_seconds`. Docker's default would cut the drain short.
  stop_grace_period: 40s
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: ["/tmp:exec"] # Triton builds its launcher there.
  volumes: ["kernel-cache:/var/cache/gridwarp"]

services:
  gpu:
    <<: *server
    profiles: [gpu]
    image: gridwarp
    pull_policy: build
    build: {context: .., target: gpu}
    deploy:
      resources:
        reservations:
          devices:
            # Naming a driver capability here, such as `compute`, would replace the image's list.
            - {driver: nvidia, count: all, capabilities: [gpu]}

  cpu:
    <<: *server
    profiles: [cpu]
    image: gridwarp:cpu
    pull_policy: build
    build:
      context: ..
      target: cpu
      args: [TORCH_INDEX_URL]

volumes:
  kernel-cache:
