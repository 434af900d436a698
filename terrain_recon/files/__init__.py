"""Reading users' text and writing files safely."""
