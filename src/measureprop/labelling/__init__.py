"""The Labeller, which takes data from its files to predictions and saved models."""
