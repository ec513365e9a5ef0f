"""The graph that every stage reads and writes, its verifier and its interpreter."""
