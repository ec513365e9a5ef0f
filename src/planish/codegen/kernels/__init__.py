"""One loop nest for each family of layers."""
