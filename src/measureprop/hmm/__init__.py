"""Hidden Markov models over frames."""
