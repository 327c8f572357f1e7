"""From a corpus, wherever it lives, to memory-mapped tokens."""
