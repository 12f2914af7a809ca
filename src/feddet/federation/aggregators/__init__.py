"""From the payloads of a round to their mean."""
