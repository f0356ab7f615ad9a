"""Live views, for what a static result cannot show."""
