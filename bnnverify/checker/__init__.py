"""Checks a certificate with NumPy alone. It imports nothing else of bnnverify, so this folder runs wherever it is put.

Read in this order: `whole`, `network`, `goal`, `claim`, `bands`, `bounds`, `circuit`, `proofs`, `points`, `file`.
"""
