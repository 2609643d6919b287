"""Speed comparisons with other libraries: run `benchmarks.cpu` or `benchmarks.gpu`."""
