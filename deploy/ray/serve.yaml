# serve run deploy/ray/serve.yaml      or, to a running cluster, serve deploy
#
# Every node needs gridwarp's `ray` extra. docs/operations.md says when to choose Ray.
proxy_location: EveryNode

http_options:
  # To take requests from other machines, set 0.0.0.0 here and GRIDWARP_API_KEY_FILE on each node.
  host: 127.0.0.1
  port: 8000

applications:
  - name: gridwarp
    route_prefix: /
    import_path: gridwarp_service.ray_serve:build_app
    args: # Any of the server's settings, for each replica.
      device: cuda # The one GPU that Ray shows a replica. With no GPUs: cpu, and num_gpus: 0.
      memory_bytes: 4GiB # The default is sized for a server that has its machine to itself.
    deployments:
      - name: gridwarp
        ray_actor_options:
          num_gpus: 1
          num_cpus: 4 # Also the number of threads that decode and encode.
        max_ongoing_requests: 32
        # The proxy holds the body of each request that waits. Past this many, it answers 503.
        max_queued_requests: 64
        graceful_shutdown_timeout_s: 60
        autoscaling_config:
          min_replicas: 1
          max_replicas: 8
          target_ongoing_requests: 8
          upscale_delay_s: 30
          # A new replica compiles kernels and has no stored fields, so keep the warm ones a while.
          downscale_delay_s: 600
