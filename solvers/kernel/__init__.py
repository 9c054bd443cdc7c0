"""The bit-packed kernel that the sweep, enumeration and local search share."""
