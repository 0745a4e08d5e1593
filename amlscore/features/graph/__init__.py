"""Features of the transaction graph: flows, cycles and motifs."""
