"""What searches for, or fits, the records that a model carries."""
