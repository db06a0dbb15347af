"""What this package raises."""


class GeometryError(ValueError):
    """Points, boxes or a camera make no sense. The message names the argument and the cure."""
