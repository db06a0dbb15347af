"""Fronts in processes of their own, for hosts where one Python process would cap the server."""
