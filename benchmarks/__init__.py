"""stream-nb beside its peers. See docs/benchmarks.md."""
