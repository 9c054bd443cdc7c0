"""From a network and a query to replayed results. Python, the command line and HTTP all come through here."""
