"""Keras files with Larq and QKeras layers, read without TensorFlow."""
