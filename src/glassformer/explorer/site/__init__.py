"""The explorer as static files, which run this package in a browser."""
