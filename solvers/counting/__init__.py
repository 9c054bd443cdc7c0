"""How the points of a region divide among the classes: exactly where it can be walked, and else by sampling."""
