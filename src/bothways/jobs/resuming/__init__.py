"""What a job saves as it runs, so that the same call resumes after an interruption."""
