"""The product's version, which every result repeats."""

VERSION = "0.2.0"
