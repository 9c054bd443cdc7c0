"""The HTTP service, the command line, the page and the plots."""
