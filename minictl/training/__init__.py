"""Training the Faster R-CNN on base labels, shots and mined boxes."""
