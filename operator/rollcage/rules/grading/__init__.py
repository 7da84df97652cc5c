"""What a grader needs before it runs, and what its run says of the reward."""
