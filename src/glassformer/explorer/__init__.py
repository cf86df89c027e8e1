"""The tour in a browser: its routes, and its pages under web/."""

from pathlib import Path

WEB = Path(__file__).parent / "web"
