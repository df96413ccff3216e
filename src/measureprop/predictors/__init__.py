"""The part of a fitted estimator that labels new rows, and how it is saved."""
