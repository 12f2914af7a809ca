"""A client process: joining a run, and sharing its partitions with other replicas."""
