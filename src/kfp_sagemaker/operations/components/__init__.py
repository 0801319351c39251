"""What the operations for inference components and adapters share."""
