"""The compiler's pipeline, its exchange with `tlx-opt`, and its reports."""
