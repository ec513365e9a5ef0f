"""The order of layers, row streaming and arena offsets."""
