"""Compile ONNX and TFLite networks to fast, exact, dependency-free C."""
