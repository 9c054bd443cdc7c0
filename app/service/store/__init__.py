"""The database: its tables, the jobs and networks in them, and the durable queue."""
