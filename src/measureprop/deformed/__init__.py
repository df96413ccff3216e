"""The deformed kernel of BNSM and the spectral basis of S3PCM."""
