"""Plugins, and the running of their samplers."""
