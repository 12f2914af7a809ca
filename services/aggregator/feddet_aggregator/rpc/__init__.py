"""The gRPC services, which turn calls into the lifecycle's events."""
