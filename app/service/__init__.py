"""The HTTP service: `web` takes requests, `store` keeps them, and `work` solves them.

The main process only moves small messages. Users' files are parsed in *reader* processes and solved in *solver*
processes, so that neither a huge nor a hostile file can stall or crash it.
"""
