"""The builder that the ONNX and Keras readers drive, one operator at a time.

A reader runs the file on a symbolic tensor, a `Signal`. Layout operators only move its indices, elementwise
operators extend its curves, and a linear operator closes the layer before it and opens the next.
"""
