"""Fronts in processes of their own, for hosts where one Python process would cap the server."""

from gridwarp_service._fronts._keeper import Fronts

__all__ = ["Fronts"]
