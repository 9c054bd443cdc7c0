"""Proofs for the checker, of claims that the engines have decided.

The provers here work on the checker's own circuit, so that both mean the same by a gate, and a step is written only
where the checker's bounds agree. The engines, which give the verdict, know nothing of that circuit and log nothing.
"""
