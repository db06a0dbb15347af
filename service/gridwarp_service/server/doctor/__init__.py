"""`gridwarp doctor`: whether this host can serve, and if not, why and what to do about it."""
