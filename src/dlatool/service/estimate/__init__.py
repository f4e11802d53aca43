"""The estimate of speed that `build`, `inspect-module` and `bench` report."""
