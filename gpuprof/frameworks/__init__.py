"""What we know of each framework. Only those that the user has imported are ever asked."""
