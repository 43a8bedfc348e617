"""One module a command: options in, one library call, a summary out."""
