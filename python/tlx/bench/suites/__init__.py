"""The suites: each gives its cases for a dtype."""
