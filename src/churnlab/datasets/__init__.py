"""The three problem types, each of which builds training and scoring sets and observes outcomes."""
