"""An exact verifier for binarized neural networks."""
