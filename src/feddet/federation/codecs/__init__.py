"""From an update to the payload that crosses the network, and back."""
