"""`feddet doctor`: tries a machine before it is given real work."""
