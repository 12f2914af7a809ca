"""From the mean update to the step that the global weights take."""
