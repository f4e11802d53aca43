"""Small patterns that turn what a DLA refuses into what it takes."""
