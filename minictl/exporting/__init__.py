"""Taking the labels away, in the forms that other tools read."""
