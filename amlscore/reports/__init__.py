"""HTML, JSON and text reports, rendered from typed report data."""
