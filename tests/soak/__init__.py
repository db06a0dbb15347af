"""`make soak`: mixed traffic and faults against one real server."""
