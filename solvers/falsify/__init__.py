"""A search for witnesses, which never proves that there is none."""
