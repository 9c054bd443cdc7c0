"""The builder that the ONNX and Keras readers drive, one operator at a time.

A reader runs the file on a symbolic tensor, a `Signal`: a table of functions of one node's values. Layout operators
only move its indices, and elementwise operators only change its table. An operator that adds values up *closes* the
table into nodes, and adds a `Sum` that reads them. At the end, what the scores depend on is merged into a `Network`.
"""
