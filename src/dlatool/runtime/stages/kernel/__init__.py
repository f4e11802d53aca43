"""Running a user's own CUDA kernel."""
