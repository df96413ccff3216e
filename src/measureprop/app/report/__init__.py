"""What the command shows: messages, summaries, tables and pictures."""
