"""The trained forest: prediction, TreeSHAP, serialization and export."""
