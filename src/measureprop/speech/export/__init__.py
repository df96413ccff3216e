"""The files that a user takes away: TextGrids, the table of segments, a CTM and posteriors."""
