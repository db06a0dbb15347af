# docker compose -f deploy/compose.yaml up gpu      every NVIDIA GPU of this host
# docker compose -f deploy/compose.yaml up cpu      a host with none
# docker compose -f deploy/compose.yaml up gpu app  and a program beside it, on the socket
name: gridwarp

x-server: &server
  # Before publishing on another address, set GRIDWARP_API_KEY.
  ports:
    - ${PUBLISH_ON:-127.0.0.1}:8000:8000
    - ${PUBLISH_ON:-127.0.0.1}:50051:50051
  environment:
    GRIDWARP_API_KEY: ${GRIDWARP_API_KEY:-}
    GRIDWARP_SOCKET: /run/gridwarp/gridwarp.sock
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
  volumes: ["kernel-cache:/var/cache/gridwarp", "socket:/run/gridwarp"]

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

  # Put your own program here. It needs the socket's volume and the server's user, and no network
  # or shared IPC namespace. Its calls' pixels count against its own memory.
  app:
    profiles: [app]
    image: ${APP_IMAGE:-gridwarp}
    pull_policy: never
    user: "10001"
    network_mode: none
    volumes: ["socket:/run/gridwarp"]
    environment:
      GRIDWARP_API_KEY: ${GRIDWARP_API_KEY:-}
    healthcheck: {disable: true}
    entrypoint:
      - python
      - -c
      - |
        import os, gridwarp, numpy
        url, key = "unix:///run/gridwarp/gridwarp.sock", os.environ["GRIDWARP_API_KEY"]
        with gridwarp.Client(url, api_key=key, retries=10) as client:
            frame = numpy.zeros((1080, 1920, 3), "uint8")
            print(client.resize(frame, width=640).numpy().shape)

volumes:
  kernel-cache:
  socket:
