"""The HTTP layer: who may call, how bodies are read, and the routes."""
