"""Example networks, images and requests. The page offers them, so they are installed with the package."""
