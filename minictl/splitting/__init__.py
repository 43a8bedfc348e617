"""Few-shot benchmarks from labelled datasets."""
