apiVersion: v2
name: gridwarp
description: Warp and resize images over REST and gRPC, with one GPU in each pod.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.28.0-0"
