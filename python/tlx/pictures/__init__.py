"""Pictures of kernels, as PNG or SVG. Only saving one needs matplotlib."""
