"""What a person decides about mined boxes, and what follows from it."""
