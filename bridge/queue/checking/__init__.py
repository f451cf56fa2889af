"""Runs the user's validators and key functions where they can be stopped, and hold up no other submit."""
