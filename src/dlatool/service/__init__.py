"""What the commands do: each takes a request and returns a frozen report."""
