"""Content-addressed result storage. A cache failure costs time and never changes a result."""
