"""Keras files with Larq layers, read without TensorFlow."""
