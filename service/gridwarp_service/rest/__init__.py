"""The REST transport: forms in, and files with headers out."""
