"""The parts that the workflows for rows and for speech share."""
