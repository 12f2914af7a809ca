"""The run as a state machine. It has no socket, and is given its clock."""
