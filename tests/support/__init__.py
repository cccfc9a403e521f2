"""What the tests share. The benchmarks use `processes` too."""
