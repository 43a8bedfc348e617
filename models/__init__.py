"""The networks. Tensors in, tensors out: nothing here knows of datasets or runs."""
