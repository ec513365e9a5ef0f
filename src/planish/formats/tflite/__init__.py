"""Reads TFLite files, with the arithmetic of TensorFlow Lite Micro."""

from planish.formats.tflite.reader import read_tflite

__all__ = ["read_tflite"]
