"""Long runs that measure the product. Each is `python -m benchmarks.NAME`."""
