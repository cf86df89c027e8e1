"""HTTP: the OpenAI-compatible app, and what every app needs in order to listen safely."""
