"""From a float graph and samples to an integer graph."""
