"""What REST and gRPC share: keys, admission, and the pipeline from a call to its reply."""
