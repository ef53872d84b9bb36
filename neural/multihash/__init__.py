"""multihash."""
