"""ONNX files, with the QONNX and FINN operators."""
