"""The clients, from a method's arguments to the call that a transport sends.

A call passes through `operations` (the methods), `clients`, `inputs` (reading its images and
fields), `preparing` (its options) and `sending` (retries). A list of images also passes through
`splitting`, and `map` through `mapping`.
"""
