"""Read video files, through PyAV. Only `video.py` can be imported without the `video` extra."""
