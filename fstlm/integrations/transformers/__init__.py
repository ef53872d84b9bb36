"""Any model as a Hugging Face one. Importing its modules loads torch."""
