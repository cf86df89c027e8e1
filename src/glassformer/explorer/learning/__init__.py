"""The Learn page: small models that the explorer trains, a slice of time at a time."""
