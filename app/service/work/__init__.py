"""The worker: it takes parts of jobs from the queue and has solver processes answer them."""
