"""Inference components: bases, whose copies are processes, and the adapters that those load."""
