"""The network with its exact evaluator; regions, goals, queries, results and errors."""
