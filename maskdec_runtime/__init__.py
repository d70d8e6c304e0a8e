"""Runs an exported model, without torch. Each export carries a copy of this code, and of what it imports."""
