"""What a backend is handed, and what all three backends share.

A *task* holds the tensors of one kernel call. `sampling` has a warp's options and tasks, and
`resampling` and `tables` have a resize's.
"""
