"""Row identity: hashes, duplicates, corrections and double-entry pairs."""
