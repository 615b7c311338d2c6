"""Other tools' trainers, run on our loader."""
