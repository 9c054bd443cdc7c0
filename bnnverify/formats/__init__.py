"""Files in and out. No engine sees a file."""
