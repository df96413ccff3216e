"""The format of saved models, and the upgrades of what earlier releases stored."""
