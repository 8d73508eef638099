"""The types that every other layer speaks in."""
