"""Reading users' files, writing tables of results, and running long jobs."""
