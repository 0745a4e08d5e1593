"""Infrastructure shared by all packages: errors, time units, resources, threads and files."""
