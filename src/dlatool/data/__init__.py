"""Users' arrays and images, as samples that know nothing of a device's layout."""
