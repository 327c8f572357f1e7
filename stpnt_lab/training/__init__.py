"""The one training loop of every supervised task."""
