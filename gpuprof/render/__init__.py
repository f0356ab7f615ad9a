"""Records to text, HTML, figures and tables."""
