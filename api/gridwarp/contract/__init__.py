"""What the SDK, the command line and the server agree on.

The server imports these modules, and ships in the same wheel. They are no API for other programs,
which use what `gridwarp` itself exports.
"""
