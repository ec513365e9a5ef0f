"""Reads ONNX and TFLite, and writes ONNX. No other package knows their schemas."""
