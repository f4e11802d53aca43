"""What `run`, `bench`, `test` and `load` share, from a request to an open runner."""
