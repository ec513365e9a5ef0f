"""Samples and labels from users' files, streamed."""
