"""What a client computes in a round, and what it is sent beside the weights."""
