"""Side-by-side measurements against peers. Run one as `python -m benchmarks.NAME`."""
