"""Boxes, datasets, and the one reader each for COCO files and images."""
