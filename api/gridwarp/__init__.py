"""The gridwarp SDK."""
