"""What a call returns, and how it is read as an array, converted and saved."""
