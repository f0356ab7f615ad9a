"""The only code that touches NVIDIA's libraries."""
