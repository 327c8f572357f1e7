"""From the names in a config to modules."""
