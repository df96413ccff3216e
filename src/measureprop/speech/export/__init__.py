"""The output files for speech: TextGrids, the table of segments, a CTM and posteriors."""
