"""The tour in a browser: its routes, and its pages under web/."""
