"""What all fronts share: the queue, a supervised worker for each device, and the metrics."""
